package arena

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/tensormem/tensormem/internal/mem"
	"github.com/tensormem/tensormem/internal/osmem"
	"github.com/tensormem/tensormem/view"
)

// Source supplies an arena's slabs. The arena keeps its books outside them, so they may be memory that the CPU cannot touch.
//
// A source of device memory should also have the method
//
//	Fill(address uintptr, size int, value byte) error
//
// which [view.New] needs, as described at [view.Memory]. If a source is an [io.Closer], it is closed with its arena.
type Source interface {
	// Location is the kind of memory that every slab is.
	Location() view.Location
	// Acquire returns a slab of size bytes, which need be neither zeroed nor aligned. An arena makes one call at a time. If
	// the error matches [ErrNoMemory], it makes room and asks again.
	Acquire(size int) (Slab, error)
}

// Slab is one piece of memory from a [Source].
type Slab struct {
	// Pointer is the start of host or pinned memory.
	Pointer unsafe.Pointer
	// Address is the start of device memory.
	Address uintptr
	// Release, if set, gives the slab back once no view, transfer or hold uses it. It may run on any goroutine. If it fails, the
	// slab stays reserved and unused, and Release is tried again later.
	Release func() error
}

// anonymous is the default source.
type anonymous struct{}

func (anonymous) Location() view.Location { return view.Host }

func (anonymous) Acquire(size int) (Slab, error) {
	m, err := osmem.Map(size)
	if err != nil {
		return Slab{}, err
	}
	return Slab{Pointer: unsafe.Pointer(unsafe.SliceData(m.Bytes())), Release: m.Release}, nil
}

// describe asks the source what it knows of its memory.
func (a *Arena) describe() {
	switch source := a.source.(type) {
	case interface{ Describe(*mem.Origin) }:
		source.Describe(&a.place)
	case interface {
		Fill(address uintptr, size int, value byte) error
	}:
		a.place.FillWith(source.Fill)
	}
}

type slab struct {
	region       mem.Region // from its first aligned byte
	size, usable int
	release      func() error
}

// acquire returns a slab of size bytes, or more up to room if that is what it takes to hold need aligned ones.
func (a *Arena) acquire(size, need int, room int64) (*slab, error) {
	got, err := a.source.Acquire(size)
	if err != nil {
		return nil, err
	}
	s := &slab{size: size, release: got.Release}
	a.mu.Lock()
	a.stats.Slabs++
	a.stats.Reserved += int64(size)
	a.stats.PeakReserved = max(a.stats.PeakReserved, a.stats.Reserved)
	a.mu.Unlock()

	described := view.Memory{Location: view.Location(a.location), Pointer: got.Pointer, Address: got.Address, Size: size}
	if _, err := view.NewBuffer(described); err != nil {
		return nil, errors.Join(fmt.Errorf("the source's slab: %w", err), a.release(s))
	}
	whole := mem.Region{Location: a.location, Pointer: got.Pointer, Address: got.Address}
	skip := int(-whole.Start() & uintptr(a.align-1))
	if s.usable = (size - skip) &^ (a.align - 1); s.usable >= need {
		s.region = whole.From(skip)
		return s, nil
	}
	if err := a.release(s); err != nil {
		return nil, err
	}
	if int64(need+a.align) > room {
		return nil, a.overLimit()
	}
	return a.acquire(need+a.align, need, room)
}

func (a *Arena) release(s *slab) (err error) {
	if s.release != nil {
		err = s.release()
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if err != nil {
		a.stuck = append(a.stuck, s)
		return fmt.Errorf("release a slab of %s: %w", iec(int64(s.size)), err)
	}
	a.stats.Slabs--
	a.stats.Reserved -= int64(s.size)
	return nil
}

// releaseIdle gives back every slab that is wholly free, and returns the first failure.
func (a *Arena) releaseIdle() error {
	a.mu.Lock()
	idle := a.takeIdle()
	a.mu.Unlock()
	return a.releaseAll(idle)
}

// takeIdle removes the slabs that are to be released. a is locked.
func (a *Arena) takeIdle() []*slab {
	idle := a.stuck
	a.stuck = nil
	for s, ok := a.heap.TakeIdle(); ok; s, ok = a.heap.TakeIdle() {
		idle = append(idle, s)
	}
	return idle
}

func (a *Arena) releaseAll(idle []*slab) (err error) {
	for _, s := range idle {
		if failed := a.release(s); err == nil {
			err = failed
		}
	}
	return err
}
