package arena

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tensormem/tensormem/internal/mem"
	"github.com/tensormem/tensormem/internal/osmem"
)

const (
	// largest is more than any address space gives one mapping, and small enough that rounding cannot overflow.
	largest = 1 << 46
	// A new slab is at least this share of what is reserved. Doubling would waste up to half.
	growthShare = 16
	// patience is how many pauses a refused request gives a freed block that a copy on another goroutine may be about to let go.
	patience = 100
	// waves is how many times a refused request sees out all the freed blocks that are in flight. On a busy server there are always more.
	waves = 32
)

var errLimit = errors.New("over the limit")

// checkSize refuses at once what no amount of waiting could make fit.
func (a *Arena) checkSize(size int64) error {
	if size > largest {
		return fmt.Errorf("no allocation may exceed %s: %w", iec(largest), ErrNoMemory)
	}
	if a.limit > 0 && size > a.limit {
		return a.overLimit()
	}
	return nil
}

func (a *Arena) overLimit() error {
	return fmt.Errorf("%w of %s: %w", errLimit, iec(a.limit), ErrNoMemory)
}

// find returns a lease of need bytes, by the cheapest means that works. The last, if wait is set, is to wait for transfers.
func (a *Arena) find(need int, wait bool) (*lease, error) {
	a.mu.Lock()
	l, waiting := a.cut(need), a.stats.Waiting > 0
	a.mu.Unlock()
	if l != nil {
		return l, nil
	}
	if waiting {
		mem.Poll()
	}
	var v vigil
	for {
		before := a.usage()
		l, err := a.grow(need)
		if !wait || !errors.Is(err, ErrNoMemory) || !v.await(a, need, before) {
			return l, err
		}
	}
}

func (a *Arena) waiting() int64 {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.stats.Waiting
}

// usage is what a refused request watches. The counts only rise, so no change between two looks is missed.
type usage struct{ live, waiting, frees, reclaims int64 }

func (a *Arena) usage() usage {
	a.lockAll()
	defer a.unlockAll()
	a.chargeExactly(0)
	u := usage{live: a.charged, waiting: a.stats.Waiting, reclaims: a.reclaims}
	for k := range a.caches {
		u.frees += a.caches[k].frees
	}
	return u
}

// vigil is the wait of one refused request. It polls, because whichever stream finishes first must end it, and so must a Free.
type vigil struct {
	idle  int         // pauses since a transfer was last seen
	wave  []mem.Fence // what was in flight when the last wave ended, and still is
	waves int
}

// weary reports that the request has seen out its last wave.
func (v *vigil) weary(a *Arena) bool {
	if v.wave = slices.DeleteFunc(v.wave, mem.Fence.Passed); len(v.wave) == 0 {
		if v.wave = a.pending(); len(v.wave) > 0 {
			v.waves++
		}
	}
	return v.waves > waves
}

// await reports whether to try again, once a block has come back since before. It waits only while freed ones are on their way.
func (v *vigil) await(a *Arena, need int, before usage) bool {
	for ; v.idle < patience; v.idle++ {
		now := a.usage()
		switch {
		case a.limit > 0 && now.live+int64(need) > a.limit, v.weary(a):
			return false
		case now.reclaims != before.reclaims:
			return true
		case now.waiting == 0:
			return false
		}
		for _, f := range a.pending() {
			if f.Timeline.Poll() == nil {
				v.idle = 0
			}
		}
		if time.Sleep(10 * time.Microsecond); now.frees != before.frees {
			v.idle++
			return true
		}
	}
	return false
}

// grow returns a lease from the blocks that caches give back, or else from a new slab.
func (a *Arena) grow(need int) (*lease, error) {
	a.growing.Lock()
	defer a.growing.Unlock()
	a.lockAll()
	a.flush()
	if l := a.cut(need); l != nil {
		a.unlockAll()
		return l, nil
	}
	if a.closed {
		a.unlockAll()
		return nil, ErrClosed
	}
	idle := a.takeIdle() // in the same instant as the flush, so that no slab is kept by cached blocks alone
	a.unlockAll()

	s, err := a.replace(idle, need)
	if errors.Is(err, ErrNoMemory) && a.place.Guard {
		a.mu.Lock()
		a.pardon(0)
		if l := a.cut(need); l != nil {
			a.mu.Unlock()
			return l, nil
		}
		idle = a.takeIdle()
		a.mu.Unlock()
		s, err = a.replace(idle, need)
	}
	a.lockAll()
	defer a.unlockAll()
	if err == nil {
		a.heap.Add(s, s.usable)
	} else {
		a.flush() // others may have freed enough meanwhile
	}
	if l := a.cut(need); l != nil {
		return l, nil
	}
	return nil, err
}

// replace gives back idle slabs, none of which holds need bytes, and acquires one that does.
func (a *Arena) replace(idle []*slab, need int) (*slab, error) {
	_ = a.releaseAll(idle) // a slab that fails is kept in stuck, where Close and Trim find it
	a.mu.Lock()
	reserved := a.stats.Reserved
	a.mu.Unlock()

	step, unit, room := max(reserved/growthShare, osmem.HugePage), int64(osmem.HugePage), int64(2*largest)
	if a.limit > 0 {
		// Slack in one slab is lost to a request for another. So a small limit gets small slabs, and a slab holds a whole
		// number of blocks like this one.
		room, unit = a.limit-reserved, int64(osmem.PageSize)
		step = min(step, a.limit/growthShare) / int64(need) * int64(need)
	}
	if int64(need) > room {
		return nil, a.overLimit()
	}
	exact := min(roundUp(int64(need), int64(osmem.PageSize)), room)
	ample := min(roundUp(max(int64(need), step), unit), room)
	s, err := a.acquire(int(ample), need, room)
	if errors.Is(err, ErrNoMemory) && exact < ample {
		return a.acquire(int(exact), need, room)
	}
	return s, err
}

func roundUp(n, unit int64) int64 { return (n + unit - 1) / unit * unit }

// reserve adds the slab of Options.Reserve.
func (a *Arena) reserve(size int64) error {
	if err := a.checkSize(size); err != nil {
		return err
	}
	room := int64(2 * largest)
	if a.limit > 0 {
		room = a.limit
	}
	size = min(roundUp(size, int64(osmem.PageSize)), room)
	if size < int64(a.align) {
		return a.overLimit()
	}
	s, err := a.acquire(int(size), a.align, room)
	if err == nil {
		a.heap.Add(s, s.usable)
	}
	return err
}
