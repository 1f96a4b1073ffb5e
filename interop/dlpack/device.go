package dlpack

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/tensormem/tensormem/hostdev"
	"github.com/tensormem/tensormem/internal/driver"
	"github.com/tensormem/tensormem/internal/driver/cuda"
	"github.com/tensormem/tensormem/internal/mem"
	"github.com/tensormem/tensormem/view"
)

var (
	errEmulated = fmt.Errorf("it is on an emulated device, which no other library can reach: %w", view.ErrLocation)
	errUnplaced = fmt.Errorf("it is outside memory whose GPU is not known; pass dlpack.Via with any open device: %w", view.ErrLocation)
)

// Option changes an [Export]. The zero value changes nothing.
type Option struct {
	torch bool
	via   *hostdev.Device
}

func merge(options []Option) (all Option) {
	for _, o := range options {
		all = Option{all.torch || o.torch, cmp.Or(o.via, all.via)}
	}
	return all
}

// ForPyTorch keeps to the part of DLPack that PyTorch reads. Pinned memory is named as CPU memory, since PyTorch refuses
// kDLCUDAHost, and a negative stride is an error, since PyTorch ends the process on one.
func ForPyTorch() Option { return Option{torch: true} }

// Via lets Export ask d's driver which GPU holds device memory that came from [view.Wrap] or from an outside arena.Source.
// It need not be d's own. The memory of a Device, or from [Import], needs no such help.
func Via(d *hostdev.Device) Option { return Option{via: d} }

// Device returns the DLDeviceType and the device_id that [Export] gives t, which is what Python's __dlpack_device__ returns.
// It does not wait for transfers.
func Device(t view.Tensor, options ...Option) (deviceType, id int, err error) {
	release, err := t.Hold()
	if err != nil {
		return 0, 0, failed("device", err)
	}
	defer release()
	d, err := locate(t, merge(options))
	if err != nil {
		return 0, 0, failed(fmt.Sprintf("device of %s%s", t.DType(), t.Shape()), err)
	}
	return int(d.kind), int(d.ordinal), nil
}

// locate names the memory of a held tensor.
func locate(t view.Tensor, all Option) (device, error) {
	if t.Location() == view.Host || t.Location() == view.Pinned && all.torch {
		return device{kind: deviceCPU}, nil
	}
	r := mem.Ref(t.Buffer())
	home := r.Block().Origin.Device.Load()
	if from, ok := r.Block().Owner.(*imported); ok && home == nil {
		return from.device, nil
	}
	isCUDA := false
	if home != nil {
		_, isCUDA = home.Driver.(*cuda.Driver)
	}
	switch {
	case t.Location() == view.Pinned && isCUDA:
		return device{kind: deviceCUDAHost}, nil
	case t.Location() == view.Pinned: // host memory all the same, but not known to be pinned for CUDA
		return device{kind: deviceCPU}, nil
	case isCUDA:
		return device{deviceCUDA, int32(home.Ordinal)}, nil
	case home != nil:
		return device{}, errEmulated
	case all.via == nil:
		return device{}, errUnplaced
	case all.via.Info().Emulated:
		return device{}, errEmulated
	case r.Size() == 0:
		return device{deviceCUDA, int32(all.via.Info().Ordinal)}, nil
	}
	return inspect(all.via.Context(), r.Address())
}

func inspect(context, address uintptr) (d device, err error) {
	library, err := cuda.Load()
	if err != nil {
		return d, err
	}
	c, err := library.Borrow(context)
	if err != nil {
		return d, err
	}
	defer func() { err = errors.Join(err, c.Close()) }()
	s, err := c.Enter()
	if err != nil {
		return d, err
	}
	defer s.Exit()
	found, err := s.Inspect(address)
	if err == nil && found.Kind != driver.Device {
		err = fmt.Errorf("the CUDA driver does not know %#x as device memory: %w", address, view.ErrLocation)
	}
	return device{deviceCUDA, int32(found.Ordinal)}, err
}
