package arena

import (
	"fmt"
	"sync/atomic"

	"github.com/tensormem/tensormem/internal/carve"
	"github.com/tensormem/tensormem/internal/mem"
	"github.com/tensormem/tensormem/shape"
)

// lease is a span that is out of the heap, with the record that views point to. Leases are recycled with their
// generations, so a stale view never matches a later allocation.
//
// With many live blocks a Free is bound by cache misses, so what it touches shares one line: from arena to the head of the block.
type lease struct {
	region mem.Region   // set with span
	seat   *seat        // set while the block is sticky; under home's lock
	gen    uint64       // under home's lock
	seated atomic.Int64 // size, for those who look at its seat with no lock
	index  int          // in arena.leases
	fenced bool         // guard mode has protected some of its pages

	arena    *Arena
	span     *carve.Span[*slab] // nil for an empty allocation; set under the arena's lock
	home     *cache             // the cache that handed it out, which also takes it back
	size     int                // as requested; under home's lock
	live     bool               // under home's lock
	draining bool               // under the arena's lock
	mem.Block
}

func (l *lease) start() uintptr { return l.region.Start() }

// open hands l out as r. c is locked, and the size has been charged.
func (l *lease) open(r *mem.Ref, c *cache, size int) {
	c.allocs++
	l.home, l.live, l.gen, l.size = c, true, l.Generation(), size
	r.Set(&l.Block, l.gen, &l.region, size)
}

// shut ends l's count towards Live. c is locked.
func (l *lease) shut(c *cache) {
	c.frees++
	c.credit += int64(l.size)
	l.live = false
}

// allocate is the slow path of Allocate.
func (a *Arena) allocate(size int, wait bool) (mem.Ref, error) {
	if size < 0 {
		return mem.Ref{}, fmt.Errorf("the size is %d: %w", size, shape.ErrInvalid)
	}
	if err := a.checkSize(int64(size)); err != nil {
		return mem.Ref{}, err
	}
	if a.place.Guard {
		return a.allocateGuarded(size, wait)
	}
	l, err := a.find(a.round(size), wait)
	if err != nil {
		return mem.Ref{}, err
	}
	return a.charge(l, size)
}

// cut returns a lease of need bytes from the heap, or nil. a is locked.
func (a *Arena) cut(need int) *lease {
	var span *carve.Span[*slab]
	if need > 0 {
		if span = a.heap.Alloc(need); span == nil {
			return nil
		}
	}
	var l *lease
	if n := len(a.spare); n > 0 {
		l, a.spare = a.spare[n-1], a.spare[:n-1]
	} else {
		l = &lease{arena: a, index: len(a.leases)}
		l.Owner, l.Origin = l, &a.place
		a.leases = append(a.leases, l)
	}
	l.span, l.region = span, mem.Region{Location: a.location}
	if span != nil {
		l.region = span.Slab().region.From(span.Offset())
	}
	return l
}

// merge gives l's span back to the heap. a is locked.
func (a *Arena) merge(l *lease) {
	if l.span != nil {
		a.heap.Free(l.span)
	}
	l.span = nil
	if !a.place.Guard && !a.closed {
		l.region = mem.Region{}
		a.spare = append(a.spare, l)
		return
	}
	// A traced record keeps its story for the stale views. One that Close ended may still be read by an unpark that it overtook.
	last := len(a.leases) - 1
	a.leases[last].index = l.index
	a.leases[l.index], a.leases[last] = a.leases[last], nil
	a.leases = a.leases[:last]
}

// giveBack takes back a lease that nothing uses, past the caches. No lock is held.
func (a *Arena) giveBack(l *lease) {
	a.mu.Lock()
	if l.draining {
		l.draining = false
		a.reclaims++
		a.stats.Waiting -= int64(l.size)
	}
	closed := a.closed
	if a.place.Guard {
		a.confine(l)
	} else {
		a.merge(l)
	}
	a.mu.Unlock()
	if closed {
		_ = a.releaseIdle() // a slab that fails is kept in stuck, where Close and Trim find it
	}
}

// Free implements mem.Owner.
func (l *lease) Free() {
	a := l.arena
	c := l.home
	c.mu.Lock()
	l.shut(c)
	cached := uint(l.size-1) < uint(a.cacheMax) && !a.closed
	if cached {
		c.put(a, l, a.round(l.size))
	}
	c.mu.Unlock()
	if !cached {
		a.giveBack(l)
	}
}

// Drain implements mem.Owner.
func (l *lease) Drain() {
	a := l.arena
	c := l.home
	c.mu.Lock()
	defer c.mu.Unlock()
	if l.seat != nil {
		c.unseat(l)
	}
	l.shut(c)
	a.mu.Lock()
	defer a.mu.Unlock()
	l.draining = true
	a.stats.Waiting += int64(l.size)
}

// Reclaim implements mem.Owner.
func (l *lease) Reclaim(bool) { l.arena.giveBack(l) }

// pending returns the transfers that keep freed blocks from being reused.
func (a *Arena) pending() (fences []mem.Fence) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, l := range a.leases {
		if l.draining || a.closed {
			fences = l.Pending(fences)
		}
	}
	return fences
}
