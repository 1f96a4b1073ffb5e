package arena

import (
	"sync/atomic"

	"github.com/tensormem/tensormem/internal/mem"
)

const (
	fastSlotBits = 3
	fastSlots    = 1 << fastSlotBits
	// After a fast slot was filled and never used, which costs more than it would have saved, this many chances to fill one
	// are skipped.
	fillsToSkip = 32
)

// A fastSlot holds a block of a size that repeats. Freeing and allocating it again take no lock, and the arena goes on
// counting it as live. Whoever needs exact figures vacates the slot first, and every later Free then takes the lock.
//
// A slot is filled and vacated under its cache's lock.
type fastSlot = atomic.Pointer[allocation]

func (c *cache) slotFor(size int) *fastSlot {
	const golden = 0x9E3779B97F4A7C15
	return &c.slots[uint64(size)*golden>>(64-fastSlotBits)]
}

// reuse hands out a fast slot's block as r, if it is free and of exactly this size. It takes no lock.
func (c *cache) reuse(r *mem.Ref, size int) bool {
	l := c.slotFor(size).Load()
	if l == nil {
		return false
	}
	ticket, ok := l.Reusable()
	if !ok || l.slotSize.Load() != int64(size) { // Reuse fails if the size has changed since the ticket
		return false
	}
	gen, ok := l.Reuse(ticket)
	if ok {
		r.Set(&l.Block, gen, &l.region, size)
	}
	return ok
}

// fillSlot puts a block that is being handed out again in a fast slot. c is locked.
func (c *cache) fillSlot(a *Arena, l *allocation) {
	if c.skipFills > 0 {
		c.skipFills--
		return
	}
	s := c.slotFor(l.size)
	if old := s.Load(); old != nil && c.vacate(old) {
		c.put(a, old, a.round(old.size))
	}
	l.slot = s
	l.slotSize.Store(int64(l.size))
	l.EnableFastReuse()
	s.Store(l)
}

// vacate takes l out of its slot and counts its reuses. If it reports that l is free, the caller must cache or merge it. c is locked.
func (c *cache) vacate(l *allocation) (free bool) {
	var reuses int64
	l.gen, reuses, free = l.DisableFastReuse(l.gen)
	l.slot.Store(nil)
	l.slot = nil
	c.allocs += reuses
	c.frees += reuses
	if reuses == 0 {
		c.skipFills = fillsToSkip
	}
	if free {
		l.end(c)
	}
	return free
}

// collect turns the free blocks in c's slots into credit and cached blocks. c is locked.
func (c *cache) collect(a *Arena) {
	for k := range c.slots {
		if l := c.slots[k].Load(); l != nil {
			if _, free := l.Reusable(); free && c.vacate(l) {
				c.put(a, l, a.round(l.size))
			}
		}
	}
}

// vacateSlots empties every fast slot. All is locked.
func (a *Arena) vacateSlots() {
	for k := range a.caches {
		c := &a.caches[k]
		for j := range c.slots {
			if l := c.slots[j].Load(); l != nil && c.vacate(l) {
				a.merge(l)
			}
		}
	}
}
