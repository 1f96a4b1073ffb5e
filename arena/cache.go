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
	cacheYields  = 64 << 10 // the least request that a cache makes way for
	cachesMost   = 32       // a new peak locks them all
)

// cache keeps the blocks that were last freed on one processor, so that a repeated size takes no shared lock.
//
// It also keeps credit: bytes that were freed here and are still counted in the arena's charged. Spending credit cannot
// take Live above charged, and charged never exceeds Peak, so both stay exact with no shared counter.
type cache struct {
	seats [cacheSeats]seat
	wary  int // repeats to let pass before another block is seated

	mu            sync.Mutex
	credit        int64
	allocs, frees int64
	n, bytes      int
	sizes         [cacheBlocks]int // oldest first
	leases        [cacheBlocks]*lease
	_             [144]byte // keeps neighbours off each other's cache lines
}

func newCaches() []cache {
	return make([]cache, min(1<<bits.Len(uint(runtime.GOMAXPROCS(0)-1)), cachesMost))
}

// cache returns the current processor's cache. Any other would be as correct.
func (a *Arena) cache() *cache { return &a.caches[processor()&(len(a.caches)-1)] }

// serve hands out a block as r, from the cache or else from the heap, unless that needs a new slab or makes a new peak.
func (c *cache) serve(a *Arena, r *mem.Ref, size int) bool {
	need := a.round(size)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.credit < int64(size) {
		c.collect(a)
	}
	if a.closed || !a.fund(c, int64(size)) {
		return false
	}
	l := c.take(need)
	repeats := l != nil
	if !repeats {
		l = c.miss(a, need)
	}
	if l == nil {
		return false
	}
	c.credit -= int64(size)
	if l.open(r, c, size); repeats {
		c.offerSeat(a, l)
	}
	return true
}

// miss cuts a block that c lacks. Cached blocks split the heap's free spans, and differently on each repeat of a pattern, which
// would go on needing new slabs. So before a large block is placed they go back. c is locked.
func (c *cache) miss(a *Arena, need int) *lease {
	large := need >= cacheYields
	if large {
		c.collect(a)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if large {
		c.empty(a)
	}
	return a.cut(need)
}

// empty gives c's blocks back to the heap. c and a are locked.
func (c *cache) empty(a *Arena) {
	for c.n > 0 {
		a.merge(c.remove(c.n - 1))
	}
}

// take removes the newest block of exactly this size.
func (c *cache) take(size int) *lease {
	for k := c.n - 1; k >= 0; k-- {
		if c.sizes[k] == size {
			return c.remove(k)
		}
	}
	return nil
}

func (c *cache) remove(k int) *lease {
	l := c.leases[k]
	c.bytes -= c.sizes[k]
	if c.n--; k < c.n {
		copy(c.sizes[k:], c.sizes[k+1:c.n+1])
		copy(c.leases[k:], c.leases[k+1:c.n+1])
	}
	return l
}

// put adds a block. To make room it gives back the older half, so that the arena's lock is seldom taken.
func (c *cache) put(a *Arena, l *lease, size int) {
	if c.n == cacheBlocks || c.bytes+size > cacheBytes {
		a.mu.Lock()
		for _, l := range c.leases[:c.n/2] {
			l.span.Prefetch()
		}
		old := 0
		for ; c.n-old > cacheBlocks/2 || c.bytes+size > cacheBytes; old++ {
			a.merge(c.leases[old])
			c.bytes -= c.sizes[old]
		}
		a.mu.Unlock()
		copy(c.sizes[:], c.sizes[old:c.n])
		c.n = copy(c.leases[:], c.leases[old:c.n])
	}
	c.sizes[c.n], c.leases[c.n] = size, l
	c.n++
	c.bytes += size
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

// flush gives every cached block back to the heap. All is locked.
func (a *Arena) flush() {
	a.unseatAll()
	for k := range a.caches {
		a.caches[k].empty(a)
	}
}

// charge counts size bytes as live, and hands l out.
func (a *Arena) charge(l *lease, size int) (r mem.Ref, err error) {
	a.lockAll()
	if a.closed {
		a.unlockAll()
		a.giveBack(l)
		return r, ErrClosed
	}
	defer a.unlockAll()
	a.chargeExactly(size)
	l.open(&r, a.cache(), size)
	return r, nil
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
	a.unseatAll()
	for k := range a.caches {
		a.charged -= a.caches[k].credit
		a.caches[k].credit = 0
	}
	a.charged += int64(size)
	a.stats.Peak = max(a.stats.Peak, a.charged)
}
