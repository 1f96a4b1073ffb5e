package hostdev

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/internal/driver"
	"github.com/tensormem/tensormem/internal/driver/cuda"
	"github.com/tensormem/tensormem/internal/driver/emulated"
	"github.com/tensormem/tensormem/internal/engine"
	"github.com/tensormem/tensormem/internal/pin"
	"github.com/tensormem/tensormem/shape"
	"github.com/tensormem/tensormem/view"
)

// Errors match these under [errors.Is], besides those of packages view, shape and arena.
var (
	// ErrNoDevice means that there is no usable driver, or no such GPU.
	ErrNoDevice = driver.ErrNoDevice
	// ErrLost means that the device has failed for the rest of the process.
	ErrLost = driver.ErrLost
	// ErrPinned means that some of the memory given to [Pin] is pinned already.
	ErrPinned = driver.ErrRegistered
)

// DriverError is a failed call of the driver, for [errors.As] with a pointer to it. Its fields are Call, the function's name,
// and Code, its CUresult.
type DriverError = driver.Error

// failed names the operation in an error, and passes nil through.
func failed(op string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("hostdev: %s: %w", op, err)
}

// Info describes a device.
type Info struct {
	Ordinal       int
	Name          string
	Memory        int64 // bytes
	NUMANode      int   // the nearest node of the host, or -1
	DriverVersion int   // 1000 times the major version plus 10 times the minor
	CanPin        bool  // whether [Pin] works
	BatchCopies   bool  // whether [Bindings] can send all inputs in one driver call
	Emulated      bool
}

func describe(i driver.Info, d driver.Driver) Info {
	_, fake := d.(emulated.Driver)
	return Info{i.Ordinal, i.Name, i.Memory, i.NUMANode, d.Version(), i.Register, i.Batch, fake}
}

// Devices lists the CUDA devices. Where there is none, the error matches [ErrNoDevice] and says why.
func Devices() ([]Info, error) {
	d, err := cuda.Load()
	if err != nil {
		return nil, err
	}
	found, err := d.Devices()
	if err == nil && len(found) == 0 {
		err = ErrNoDevice
	}
	if err != nil {
		return nil, err
	}
	infos := make([]Info, len(found))
	for k, i := range found {
		infos[k] = describe(i, d)
	}
	return infos, nil
}

// Device is an open device, and a [view.Allocator] of its memory. It is safe for concurrent use.
type Device struct {
	pinHook
	engine *engine.Device
	memory *arena.Arena
	failIn atomic.Int64 // allocations until the one that an Emulator fails

	closing sync.Mutex // held throughout Close
	mu      sync.Mutex
	closed  bool
	made    []io.Closer // what Close must close first
}

// pinHook makes a Device a pinned.Target.
type pinHook = pin.Hook

// Open opens a CUDA device, in the primary context that it shares with libraries built on the CUDA runtime. Where there is no
// such device, the error matches [ErrNoDevice]: it never falls back to emulation.
func Open(ordinal int) (*Device, error) {
	d, err := cuda.Load()
	if err != nil {
		return nil, err
	}
	return open(d.Open(ordinal))
}

// Borrow opens the device of another library's CUcontext, and works in that context. Close leaves the context alive. Unless
// it is a primary context, its owner must keep it until then.
func Borrow(context uintptr) (*Device, error) {
	d, err := cuda.Load()
	if err != nil {
		return nil, err
	}
	return open(d.Borrow(context))
}

// OpenEmulated opens a new device in host memory, for tests and for machines without a GPU. Its streams are truly asynchronous,
// its fresh memory is poisoned, and [Device.Emulator] controls it. Each call gives another device, as if another GPU.
func OpenEmulated() (*Device, error) { return open(emulated.Open(), nil) }

func open(context driver.Context, err error) (*Device, error) {
	if err != nil {
		return nil, err
	}
	d := new(Device)
	if d.engine, err = engine.Open(context); err != nil {
		return nil, failed("open", err)
	}
	d.memory = d.engine.Memory()
	d.pinHook = pin.NewHook(func(o arena.Options) (*arena.Arena, error) { return d.newArena(o, view.Pinned) })
	return d, nil
}

// Info describes the device.
func (d *Device) Info() Info {
	return describe(d.engine.Context().Info(), d.engine.Context().Driver())
}

// Context is the CUcontext, to hand to another library. It is valid until Close.
func (d *Device) Context() uintptr { return d.engine.Context().Handle() }

// Available is the device's memory, in bytes, that no process has allocated.
func (d *Device) Available() (int64, error) {
	size, err := d.engine.Available()
	return size, failed("available memory", err)
}

// Allocate implements [view.Allocator], from an arena of device memory that has no limit.
func (d *Device) Allocate(size int) (view.Buffer, error) {
	if err := cmp.Or(d.engine.Lost(), d.injected(size)); err != nil {
		return view.Buffer{}, failed("allocate", err)
	}
	return d.memory.Allocate(size)
}

// Stats gives the figures of the arena behind [Device.Allocate].
func (d *Device) Stats() arena.Stats { return d.memory.Stats() }

// StagingStats gives the figures of the pinned memory that transfers are staged through.
func (d *Device) StagingStats() arena.Stats { return d.engine.Staging().Stats() }

// Trim gives back the idle slabs of device memory and of staging.
func (d *Device) Trim() error { return errors.Join(d.memory.Trim(), d.engine.Staging().Trim()) }

// NewArena returns another arena of the device's memory, with a limit, name or reserve of its own.
func (d *Device) NewArena(o arena.Options) (*arena.Arena, error) {
	if o.Source != nil {
		return nil, failed("new arena", fmt.Errorf("the device supplies the slabs, so Options.Source must be nil: %w", shape.ErrInvalid))
	}
	return d.newArena(o, view.Device)
}

func (d *Device) newArena(o arena.Options, location view.Location) (a *arena.Arena, err error) {
	o.Source = d.engine.Source(location, func() { d.forget(a) })
	if a, err = arena.New(o); err != nil {
		return nil, err
	}
	if err := d.adopt(a); err != nil {
		return nil, failed("new arena", err)
	}
	return a, nil
}

// adopt makes Close close c. If it is too late for that, c is closed now.
func (d *Device) adopt(c io.Closer) error {
	d.mu.Lock()
	closed := d.closed
	if !closed {
		d.made = append(d.made, c)
	}
	d.mu.Unlock()
	if closed {
		return errors.Join(engine.ErrDeviceClosed, c.Close())
	}
	return nil
}

func (d *Device) forget(c io.Closer) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.made = slices.DeleteFunc(d.made, func(other io.Closer) bool { return other == c })
}

// Close closes the streams, arenas, bindings and pinnings that were made from the device, which waits for their transfers and
// makes their views stale, and then the device. Closing again does nothing, so deferred calls are safe in any order.
func (d *Device) Close() error {
	d.closing.Lock()
	defer d.closing.Unlock()
	d.mu.Lock()
	made, again := d.made, d.closed
	d.made, d.closed = nil, true
	d.mu.Unlock()
	if again {
		return nil
	}
	// Streams go first: once they have drained, no memory waits for them.
	var errs []error
	for _, streams := range []bool{true, false} {
		for _, c := range slices.Backward(made) {
			if _, stream := c.(*Stream); stream == streams {
				errs = append(errs, c.Close())
			}
		}
	}
	return errors.Join(append(errs, failed("close", d.engine.Close()))...)
}
