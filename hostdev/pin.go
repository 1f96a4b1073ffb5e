package hostdev

import (
	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/internal/engine"
	"github.com/tensormem/tensormem/internal/tensor"
	"github.com/tensormem/tensormem/shape"
	"github.com/tensormem/tensormem/view"
)

// Pin page-locks a slice or a mapping where it is, and returns it as a pinned view of one axis, which transfers with no staging.
// The memory is kept alive while it is pinned. Pinning costs about a millisecond, so it suits memory that is used again and
// again. Memory that is pinned already gives [ErrPinned], and more than the driver can lock gives arena.ErrNoMemory.
//
// From then on data is a raw slice of v: transfers are ordered with v and the views derived from it, and with nothing else.
// unpin makes those stale, waits for their transfers, and unlocks the memory; so does closing the device. Free does nothing.
func Pin[T dtype.Element](d *Device, data []T) (v view.View[T], unpin func() error, err error) {
	return pinSlice(d, data, false)
}

// PinReadOnly is [Pin] for memory that cannot be written, such as a file mapped for reading. The view is read-only.
func PinReadOnly[T dtype.Element](d *Device, data []T) (v view.View[T], unpin func() error, err error) {
	return pinSlice(d, data, true)
}

// pinning is closed by its user or by its device.
type pinning struct {
	*engine.Pinning
	device *Device
}

func (p *pinning) Close() error {
	err := p.Pinning.Close()
	if err == nil {
		p.device.forget(p)
	}
	return failed("unpin", err)
}

func pinSlice[T dtype.Element](d *Device, data []T, readOnly bool) (v view.View[T], unpin func() error, err error) {
	locked, err := d.engine.Pin(tensor.Unmanaged(data), readOnly)
	if err != nil {
		return v, nil, failed("pin", err)
	}
	p := &pinning{locked, d}
	if err := d.adopt(p); err != nil {
		return v, nil, failed("pin", err)
	}
	whole := view.Must(shape.New(len(data)))
	t, err := view.FromBuffer(view.Buffer(locked.Ref()), dtype.Of[T](), shape.Dense(whole))
	if err != nil {
		return v, nil, err // the device was closed meanwhile, and has unpinned it
	}
	return view.Must(view.As[T](t)), p.Close, nil
}
