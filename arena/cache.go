package arena

import (
	"math/bits"
	"runtime"
	"sync"

	"github.com/tensormem/tensormem/internal/mem"
)

// The bounds of the caches.
const (
	cacheBlocks  = 16
	cacheLargest = 8 << 20
	cacheBytes   = 16 << 20
	largeRequest = 64 << 10 // the cache is emptied before a block of this size is placed
	maxCaches    = 32       // a new peak locks them all
)

// cache keeps the blocks that were last freed on one processor, so that a repeated size takes no shared lock.
//
// It also keeps credit: bytes that were freed here and are still counted in the arena's charged. Spending credit cannot
// take Live above charged, and charged never exceeds Peak, so both stay exact with no shared counter.
type cache struct {
	slots     [fastSlots]fastSlot
	skipFills int // chances to fill a fast slot that are still to be skipped

	mu            sync.Mutex
	credit        int64
	allocs, frees int64
	n, bytes      int
	sizes         [cacheBlocks]int // oldest first
	blocks        [cacheBlocks]*allocation
	local         *localHeap // nil until the arena's lock has been found taken
	_             [128]byte  // keeps neighbours off each other's cache lines
}

func newCaches() []cache {
	return make([]cache, min(1<<bits.Len(uint(runtime.GOMAXPROCS(0)-1)), maxCaches))
}

// cache returns the current processor's cache. Any other would be as correct.
func (a *Arena) cache() *cache { return &a.caches[processor()&(len(a.caches)-1)] }

// serve hands out a block as r, from the cache or else from a free span, unless that makes a new peak or passes a request
// that waits.
func (c *cache) serve(a *Arena, r *mem.Ref, size int, stream *mem.Timeline) bool {
	need := a.round(size)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.credit < int64(size) {
		c.collect(a)
	}
	if a.state != open || a.blocked.Load() > 0 || !a.fund(c, int64(size)) {
		return false
	}
	l := c.take(need)
	repeats := l != nil
	if !repeats {
		l = c.cutOnMiss(a, need, stream)
	}
	if l == nil {
		return false
	}
	c.credit -= int64(size)
	if l.open(r, c, size, stream); repeats && stream == nil {
		c.fillSlot(a, l)
	}
	return true
}

// cutOnMiss cuts a block that c lacks. Before it places a large one it empties c: cached blocks split the free spans
// differently on each repeat of a pattern, which would then keep needing new slabs. c is locked.
func (c *cache) cutOnMiss(a *Arena, need int, stream *mem.Timeline) *allocation {
	large := need >= largeRequest
	if large {
		c.collect(a)
	}
	if c.local != nil && stream == nil { // a borrowed span cannot be taken over
		if large {
			c.evict(a, c.n)
		}
		if l := c.local.cut(need); l != nil {
			return l
		}
	}
	contended := !a.mu.TryLock()
	if contended {
		a.mu.Lock()
	}
	defer a.mu.Unlock()
	if large {
		c.empty(a)
	}
	var l *allocation
	if stream == nil {
		l = c.borrowAndCut(a, need, contended)
	}
	if l == nil {
		l = a.cut(need)
	}
	if l == nil {
		l = a.takeOver(stream, need, recentlyFreed, false)
	}
	return l
}

// empty frees the spans of c's blocks. c and a are locked.
func (c *cache) empty(a *Arena) {
	for c.n > 0 {
		a.merge(c.remove(c.n - 1))
	}
}

// take removes the newest block of exactly this size.
func (c *cache) take(size int) *allocation {
	for k := c.n - 1; k >= 0; k-- {
		if c.sizes[k] == size {
			return c.remove(k)
		}
	}
	return nil
}

func (c *cache) remove(k int) *allocation {
	l := c.blocks[k]
	c.bytes -= c.sizes[k]
	if c.n--; k < c.n {
		copy(c.sizes[k:], c.sizes[k+1:c.n+1])
		copy(c.blocks[k:], c.blocks[k+1:c.n+1])
	}
	return l
}

// put adds a block. To make room it evicts the older half, so that the arena's lock is seldom taken.
func (c *cache) put(a *Arena, l *allocation, size int) {
	if c.n == cacheBlocks || c.bytes+size > cacheBytes {
		old := 0
		for bytes := c.bytes; c.n-old > cacheBlocks/2 || bytes+size > cacheBytes; old++ {
			bytes -= c.sizes[old]
		}
		c.evict(a, old)
	}
	c.sizes[c.n], c.blocks[c.n] = size, l
	c.n++
	c.bytes += size
}

// evict frees the spans of the n oldest blocks. c is locked, and a is locked only if one of them is not borrowed.
func (c *cache) evict(a *Arena, n int) {
	shared := 0
	for k, l := range c.blocks[:n] {
		c.bytes -= c.sizes[k]
		if c.local != nil && l.span.Borrowed() {
			c.local.free(l)
		} else {
			c.blocks[shared] = l
			shared++
		}
	}
	if shared > 0 {
		a.mu.Lock()
		for _, l := range c.blocks[:shared] {
			l.span.Prefetch()
		}
		for _, l := range c.blocks[:shared] {
			a.merge(l)
		}
		a.mu.Unlock()
	}
	copy(c.sizes[:], c.sizes[n:c.n])
	c.n = copy(c.blocks[:], c.blocks[n:c.n])
}

func (a *Arena) lockAll() {
	for k := range a.caches {
		a.caches[k].mu.Lock()
	}
	a.mu.Lock()
}

func (a *Arena) unlockAll() {
	a.mu.Unlock()
	for k := range a.caches {
		a.caches[k].mu.Unlock()
	}
}

// unlocked runs f with no lock held. All is locked before and after, even if f does not return.
func (a *Arena) unlocked(f func()) {
	a.unlockAll()
	defer a.lockAll()
	f()
}

// flush puts every free byte in the shared pools, and makes charged equal to Live. All is locked.
func (a *Arena) flush() {
	a.chargeExactly(0)
	for k := range a.caches {
		c := &a.caches[k]
		c.empty(a)
		if c.local != nil {
			c.local.returnLoans(a)
		}
	}
}

// fund tops c's credit up to size bytes, if spending that is sure not to make a new peak. c is locked.
func (a *Arena) fund(c *cache, size int64) bool {
	short := size - c.credit
	if short <= 0 {
		return true
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.charged+short > a.stats.Peak {
		return false
	}
	a.charged += short
	c.credit = size
	return true
}

// chargeExactly calls in all credit, which leaves charged equal to Live, and adds size. All is locked.
func (a *Arena) chargeExactly(size int) {
	a.vacateSlots()
	for k := range a.caches {
		a.charged -= a.caches[k].credit
		a.caches[k].credit = 0
	}
	a.charged += int64(size)
	a.stats.Peak = max(a.stats.Peak, a.charged)
}
