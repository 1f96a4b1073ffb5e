package engine

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"unsafe"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/internal/driver"
	"github.com/tensormem/tensormem/internal/hostcopy"
	"github.com/tensormem/tensormem/internal/mem"
	"github.com/tensormem/tensormem/internal/osmem"
	"github.com/tensormem/tensormem/internal/pin"
	"github.com/tensormem/tensormem/view"
)

// Source returns a source of the device's memory, or of memory pinned for it. closed, if set, is called when its arena is closed.
func (d *Device) Source(location view.Location, closed func()) arena.Source {
	return &source{d, location, closed}
}

type source struct {
	device   *Device
	location view.Location
	closed   func()
}

func (s *source) Location() view.Location { return s.location }

// Describe tells the arena what its blocks have in common.
func (s *source) Describe(place *mem.Origin) {
	place.Device.Store(&s.device.home)
	if s.location == view.Device {
		place.Fill = s.device.fill
	}
}

func (s *source) Close() error {
	if s.closed != nil {
		s.closed()
	}
	return nil
}

func (s *source) Acquire(size int) (arena.Slab, error) {
	if s.location == view.Device {
		return s.device.deviceSlab(size)
	}
	return s.device.pinnedSlab(size)
}

// undo returns the function that reverses an acquire. It can be called again after it fails.
func (d *Device) undo(calls func(driver.Session) error) func() error {
	done := false
	return func() error {
		if done {
			return nil
		}
		if err := d.do(calls); err != nil {
			return err
		}
		done = true
		return d.release()
	}
}

func (d *Device) deviceSlab(size int) (slab arena.Slab, err error) {
	err = d.acquire(func(s driver.Session) (err error) {
		slab.Address, err = s.Alloc(size)
		return err
	})
	slab.Release = d.undo(func(s driver.Session) error { return s.Free(slab.Address) })
	return slab, err
}

func (d *Device) pinnedSlab(size int) (slab arena.Slab, err error) {
	if info := d.context.Info(); info.Register {
		slab, err = pin.Slab(size, func(b []byte) (func() error, error) {
			osmem.Touch(b, info.NUMANode, hostcopy.Threads())
			return d.register(unsafe.Pointer(unsafe.SliceData(b)), len(b), false)
		})
		if !errors.Is(err, driver.ErrUnsupported) {
			return slab, err
		}
	}
	err = d.acquire(func(s driver.Session) (err error) {
		slab.Pointer, err = s.AllocHost(size)
		return err
	})
	slab.Release = d.undo(func(s driver.Session) error { return s.FreeHost(slab.Pointer) })
	return slab, err
}

// registered keeps Go memory alive and in place for as long as a driver knows it, which after a failure is for ever.
var registered sync.Map // of *runtime.Pinner

func (d *Device) register(p unsafe.Pointer, size int, readOnly bool) (unregister func() error, err error) {
	pinner := new(runtime.Pinner)
	pinner.Pin(p)
	if err := d.acquire(func(s driver.Session) error { return s.Register(p, size, readOnly) }); err != nil {
		pinner.Unpin()
		return nil, err
	}
	registered.Store(pinner, nil)
	return d.undo(func(s driver.Session) error {
		if err := s.Unregister(p); err != nil {
			return err
		}
		pinner.Unpin()
		registered.Delete(pinner)
		return nil
	}), nil
}

// Pinning is a caller's memory, page-locked where it is.
type Pinning struct {
	ref mem.Ref

	mu         sync.Mutex
	unregister func() error
}

// Pin page-locks memory that Go manages.
func (d *Device) Pin(r mem.Ref, readOnly bool) (*Pinning, error) {
	p := &Pinning{unregister: func() error { return nil }}
	if r.Size() > 0 {
		var err error
		if p.unregister, err = d.register(r.Pointer(), r.Size(), readOnly); err != nil {
			return nil, fmt.Errorf("%d bytes at %#x: %w", r.Size(), r.Address(), err)
		}
	}
	place := &mem.Origin{Name: "pinned in place"}
	place.Device.Store(&d.home)
	p.ref = mem.Foreign(place, mem.Region{Location: mem.Pinned, Pointer: r.Pointer()}, r.Size(), func() {
		_ = p.unlock() // Close tries again, and reports it
	})
	if readOnly {
		p.ref.SetReadOnly()
	}
	return p, nil
}

// Ref is the pinned memory. Its Free does nothing.
func (p *Pinning) Ref() mem.Ref { return p.ref.Borrow(0, p.ref.Size()) }

// Close waits for the memory's transfers and unlocks it. If something holds it, that is put off until the hold ends.
func (p *Pinning) Close() error {
	if err := p.ref.Close(); err != nil || !p.ref.Block().Unheld() {
		return err
	}
	return p.unlock() // the goroutine that retired the last transfer may not have got this far yet
}

func (p *Pinning) unlock() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.unregister()
}
