package arena

import (
	"sync/atomic"

	"github.com/tensormem/tensormem/internal/mem"
)

const (
	seatBits   = 3
	cacheSeats = 1 << seatBits
	// wariness is how many repeats go unseated after a seat was given in vain, which costs more than it would have saved.
	wariness = 32
)

// A seat is the fastest way round for a size that repeats. Its block is sticky, so freeing and allocating it again take no lock,
// and the books go on counting it as live. Whoever needs them exact unseats it first, and every later Free then waits for the lock.
//
// A seat is set and cleared under its cache's lock.
type seat = atomic.Pointer[lease]

func (c *cache) seatFor(size int) *seat {
	const golden = 0x9E3779B97F4A7C15
	return &c.seats[uint64(size)*golden>>(64-seatBits)]
}

// unpark hands out a seated block of exactly this size as r, if one is free. It takes no lock.
func (c *cache) unpark(r *mem.Ref, size int) bool {
	l := c.seatFor(size).Load()
	if l == nil {
		return false
	}
	ticket, ok := l.Reusable()
	if !ok || l.seated.Load() != int64(size) { // the ticket vouches for what is read between the two calls
		return false
	}
	gen, ok := l.Reuse(ticket)
	if ok {
		r.Set(&l.Block, gen, &l.region, size)
	}
	return ok
}

// offerSeat seats a block that is being handed out again. c is locked.
func (c *cache) offerSeat(a *Arena, l *lease) {
	if c.wary > 0 {
		c.wary--
		return
	}
	s := c.seatFor(l.size)
	if old := s.Load(); old != nil && c.unseat(old) {
		c.put(a, old, a.round(old.size))
	}
	l.seat = s
	l.seated.Store(int64(l.size))
	l.EnableFastReuse()
	s.Store(l)
}

// unseat brings the books up to date with l, and reports whether it was free. It is then the caller's to put away. c is locked.
func (c *cache) unseat(l *lease) (free bool) {
	var rounds int64
	l.gen, rounds, free = l.DisableFastReuse(l.gen)
	l.seat.Store(nil)
	l.seat = nil
	c.allocs += rounds
	c.frees += rounds
	if rounds == 0 {
		c.wary = wariness
	}
	if free {
		l.shut(c)
	}
	return free
}

// collect turns the free blocks in c's seats into credit and cached blocks. c is locked.
func (c *cache) collect(a *Arena) {
	for k := range c.seats {
		if l := c.seats[k].Load(); l != nil {
			if _, free := l.Reusable(); free && c.unseat(l) {
				c.put(a, l, a.round(l.size))
			}
		}
	}
}

// unseatAll makes the books exact. All is locked.
func (a *Arena) unseatAll() {
	for k := range a.caches {
		c := &a.caches[k]
		for j := range c.seats {
			if l := c.seats[j].Load(); l != nil && c.unseat(l) {
				a.merge(l)
			}
		}
	}
}
