package hostdev

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/internal/driver"
	"github.com/tensormem/tensormem/internal/pin"
	"github.com/tensormem/tensormem/view"
)

// openMemory makes the device's own arenas.
func (d *Device) openMemory() (err error) {
	d.pinHook = pin.NewHook(func(o arena.Options) (*arena.Arena, error) { return d.newArena(o, view.Pinned) })
	if d.memory, err = arena.New(arena.Options{Name: "device", Source: d.source(view.Device, nil)}); err == nil {
		d.staging, err = arena.New(arena.Options{Name: "staging", Source: d.source(view.Pinned, nil)})
	}
	return err
}

func (d *Device) closeMemory() error { return errors.Join(d.staging.Close(), d.memory.Close()) }

// Available is the device's memory, in bytes, that no process has allocated.
func (d *Device) Available() (int64, error) {
	var size int64
	err := d.check()
	if err == nil {
		err = d.streams.Do(func(s driver.Session) (err error) {
			size, err = s.Available()
			return err
		})
	}
	return size, failed("available memory", err)
}

// Allocate implements [view.Allocator], from an arena of device memory that has no limit.
func (d *Device) Allocate(size int) (view.Buffer, error) {
	if err := d.check(); err != nil {
		return view.Buffer{}, failed("allocate", err)
	}
	if err := cmp.Or(d.streams.Lost(), d.injected(size)); err != nil {
		return view.Buffer{}, failed("allocate", err)
	}
	return d.memory.Allocate(size)
}

// Stats gives the figures of the arena behind [Device.Allocate].
func (d *Device) Stats() arena.Stats { return d.memory.Stats() }

// StagingStats gives the figures of the pinned memory that transfers are staged through.
func (d *Device) StagingStats() arena.Stats { return d.staging.Stats() }

// Trim gives back the idle slabs of device memory and of staging.
func (d *Device) Trim() error { return errors.Join(d.memory.Trim(), d.staging.Trim()) }

// NewArena returns another arena of the device's memory, with a limit, name or reserve of its own.
func (d *Device) NewArena(o arena.Options) (*arena.Arena, error) {
	if o.Source != nil {
		return nil, failed("new arena", fmt.Errorf("the device supplies the slabs, so Options.Source must be nil: %w", view.ErrInvalid))
	}
	return d.newArena(o, view.Device)
}

func (d *Device) newArena(o arena.Options, location view.Location) (a *arena.Arena, err error) {
	o.Source = d.source(location, func() { d.forget(a) })
	if a, err = arena.New(o); err != nil {
		return nil, err
	}
	if err := d.adopt(a); err != nil {
		return nil, failed("new arena", err)
	}
	return a, nil
}
