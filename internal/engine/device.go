// Package engine is the inside of package hostdev: it orders work on streams, and turns transfers into driver calls. It is the
// same code for every driver. Its errors carry no package prefix.
//
// Work is queued as operations. An operation names the bytes that it uses, makes its stream wait for conflicting work on others,
// issues its driver calls, and records an event. Only then does it enter the blocks' ledgers, so whatever is found there can be
// waited for. It is retired when someone sees its event complete: a waiter, an allocator short of memory, or a later operation.
package engine

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/internal/driver"
	"github.com/tensormem/tensormem/internal/mem"
	"github.com/tensormem/tensormem/internal/tensor"
	"github.com/tensormem/tensormem/view"
)

// ErrDeviceClosed is the error for any use of a closed device.
var ErrDeviceClosed = fmt.Errorf("the device is %w", arena.ErrClosed)

// Device is an open context, with its memory, its staging and a stream of its own.
type Device struct {
	context  driver.Context
	home     mem.DeviceID
	maxPitch int
	lost     atomic.Pointer[error]

	memory, staging *arena.Arena
	staged          atomic.Int64 // bytes of staging that queued uploads hold
	packing         atomic.Int32 // calls that are staging now
	fills           *Queue

	// The context outlives Close while a queue, slab or registration needs it.
	life  sync.RWMutex
	users int // 0 once the context is closed
}

// Open takes a context over, also when it fails.
func Open(context driver.Context) (*Device, error) {
	info := context.Info()
	d := &Device{context: context, maxPitch: info.MaxPitch, users: 1}
	d.home = mem.DeviceID{Driver: context.Driver(), Ordinal: info.Ordinal, Context: context.Handle()}
	var err error
	if d.memory, err = arena.New(arena.Options{Name: "device", Source: d.Source(view.Device, nil)}); err == nil {
		d.staging, err = arena.New(arena.Options{Name: "staging", Source: d.Source(view.Pinned, nil)})
	}
	if err == nil {
		d.fills, err = d.NewQueue()
	}
	if err != nil {
		return nil, errors.Join(err, d.release()) // the arenas have no slab yet
	}
	return d, nil
}

// Context is the driver's context.
func (d *Device) Context() driver.Context { return d.context }

// Memory is the default arena of device memory.
func (d *Device) Memory() *arena.Arena { return d.memory }

// Staging is the pinned arena that transfers are packed in.
func (d *Device) Staging() *arena.Arena { return d.staging }

// Lost returns the device's sticky error, if one has been seen.
func (d *Device) Lost() error {
	if err := d.lost.Load(); err != nil {
		return *err
	}
	return nil
}

// note passes on the result of a driver call, and remembers it if it is sticky.
func (d *Device) note(err error) error {
	if err != nil && driver.Sticky(err) {
		first := err
		d.lost.CompareAndSwap(nil, &first)
	}
	return err
}

// Available is the device memory that nobody has allocated.
func (d *Device) Available() (size int64, err error) {
	err = d.do(func(s driver.Session) (err error) {
		size, err = s.Available()
		return err
	})
	return size, err
}

// do makes driver calls with the context current. Queues skip it, since they keep the context alive themselves.
func (d *Device) do(calls func(driver.Session) error) error {
	d.life.RLock()
	defer d.life.RUnlock()
	if d.users == 0 {
		return ErrDeviceClosed
	}
	s, err := d.context.Enter()
	if err != nil {
		return d.note(err)
	}
	defer s.Exit()
	return d.note(calls(s))
}

// acquire is do for calls that make something. If they succeed, the context lives until release.
func (d *Device) acquire(calls func(driver.Session) error) error {
	d.life.Lock()
	closed := d.users == 0
	if !closed {
		d.users++
	}
	d.life.Unlock()
	if closed {
		return ErrDeviceClosed
	}
	err := d.do(calls)
	if errors.Is(err, driver.ErrOutOfMemory) {
		err = fmt.Errorf("%w: %w", err, arena.ErrNoMemory)
	}
	if err != nil {
		return errors.Join(err, d.release())
	}
	return nil
}

func (d *Device) release() error {
	d.life.Lock()
	defer d.life.Unlock()
	if d.users == 0 {
		return nil
	}
	if d.users--; d.users > 0 {
		return nil
	}
	return d.context.Close()
}

// Close closes what Open made. Every other queue must be closed.
func (d *Device) Close() error {
	err := errors.Join(d.fills.Close(), d.staging.Close(), d.memory.Close())
	if d.Lost() != nil {
		// Nothing can be given back one by one any more. Closing the context frees what can be.
		d.life.Lock()
		d.users = min(d.users, 1)
		d.life.Unlock()
	}
	return errors.Join(err, d.release())
}

// locate returns where the driver finds t, or nil if it does not know all of t's buffer as what it claims to be. The caller holds t.
func (d *Device) locate(t *tensor.Value) (*mem.DeviceID, error) {
	r := t.Ref()
	if r.Location() == mem.Host {
		return nil, nil
	}
	place := r.Block().Origin
	if home := place.Device.Load(); home != nil {
		if home.Driver != d.home.Driver {
			return nil, nil
		}
		return home, nil
	}
	if r.Size() == 0 {
		return &d.home, nil
	}
	if place.Hi == 0 { // an outside source's slabs may each be different
		return d.inspect(r.Location(), r.Address(), r.Address()+uintptr(r.Size()))
	}
	home, err := d.inspect(r.Location(), place.Lo, place.Hi)
	if home != nil {
		place.Device.Store(home)
	}
	return home, err
}

func (d *Device) inspect(location mem.Location, lo, hi uintptr) (*mem.DeviceID, error) {
	var first, last driver.Range
	err := d.do(func(s driver.Session) (err error) {
		if first, err = s.Inspect(lo); err == nil {
			last, err = s.Inspect(hi - 1)
		}
		return err
	})
	// One copy cannot span two registrations. Device memory may be mapped in pieces.
	known := first.Kind == driver.Pinned && first == last
	if location == mem.Device {
		known = first.Kind == driver.Device && last.Kind == driver.Device && first.Ordinal == last.Ordinal
	}
	if err != nil || !known {
		return nil, err
	}
	return &mem.DeviceID{Driver: d.home.Driver, Ordinal: first.Ordinal, Context: first.Context}, nil
}

// resident returns the home of a tensor that must be in the memory of one of the driver's devices. The caller holds t.
func (d *Device) resident(t *tensor.Value) (*mem.DeviceID, error) {
	if at := t.Ref().Location(); at != mem.Device {
		return nil, fmt.Errorf("%s is in %s memory, not on a device: %w", t.Describe(), at, tensor.ErrLocation)
	}
	home, err := d.locate(t)
	if err == nil && home == nil {
		err = fmt.Errorf("the stream's driver does not know the %d bytes at %#x, which %s is in, as device memory: %w",
			t.Ref().Size(), t.Ref().Address(), t.Describe(), tensor.ErrLocation)
	}
	return home, err
}

// checkLocal fails unless t is in this device's memory. The caller holds t.
func (d *Device) checkLocal(t *tensor.Value) error {
	home, err := d.resident(t)
	if err == nil && home.Ordinal != d.home.Ordinal {
		err = fmt.Errorf("%s is on device %d, and the stream on device %d: %w", t.Describe(), home.Ordinal, d.home.Ordinal, tensor.ErrLocation)
	}
	return err
}
