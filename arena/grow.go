package arena

import (
	"errors"
	"fmt"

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

// find returns a lease of need bytes, by the cheapest means that works.
func (a *Arena) find(need int) (*lease, error) {
	a.mu.Lock()
	l, waiting := a.cut(need), a.stats.Waiting > 0
	a.mu.Unlock()
	if l != nil {
		return l, nil
	}
	if waiting {
		mem.Poll()
	}
	for {
		l, err := a.grow(need)
		if !errors.Is(err, ErrNoMemory) {
			return l, err
		}
		if !waiting && a.waiting() == 0 || !a.couldFit(need) {
			return nil, err
		}
		// One more try follows even if nothing came back now, since something may have during the last one.
		if waiting = a.awaitReclaim(); !waiting {
			return a.grow(need)
		}
	}
}

func (a *Arena) waiting() int64 {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.stats.Waiting
}

func (a *Arena) couldFit(need int) bool {
	a.lockAll()
	defer a.unlockAll()
	a.chargeExactly(0)
	return a.limit == 0 || a.charged+int64(need) <= a.limit
}

// awaitReclaim waits until a freed block comes back, and reports false if none will. It polls, because whichever stream
// finishes first must end the wait.
func (a *Arena) awaitReclaim() bool {
	var backoff mem.Backoff
	before := a.waiting()
	for idle := 0; before > 0 && idle < patience; backoff.Pause() {
		idle++
		for _, f := range a.pending() {
			if f.Lane.Poll() == nil {
				idle = 0
			}
		}
		if a.waiting() != before {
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
	l, closed := a.cut(need), a.closed
	a.unlockAll()
	if l != nil {
		return l, nil
	}
	if closed {
		return nil, ErrClosed
	}

	s, err := a.replaceIdle(need)
	if errors.Is(err, ErrNoMemory) && a.place.Guard {
		a.mu.Lock()
		a.pardon(0)
		l = a.cut(need)
		a.mu.Unlock()
		if l != nil {
			return l, nil
		}
		s, err = a.replaceIdle(need)
	}
	a.lockAll()
	defer a.unlockAll()
	if err == nil {
		a.heap.Add(s, s.usable)
	} else {
		a.flush() // others may have freed enough meanwhile
	}
	if l = a.cut(need); l != nil {
		return l, nil
	}
	return nil, err
}

// replaceIdle gives back the idle slabs, none of which holds need bytes, and acquires one that does.
func (a *Arena) replaceIdle(need int) (*slab, error) {
	_ = a.releaseIdle() // a slab that fails is kept in stuck, where Close and Trim find it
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
