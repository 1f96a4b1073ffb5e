package hostdev

import (
	"cmp"
	"fmt"

	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/internal/tensor"
	"github.com/tensormem/tensormem/shape"
	"github.com/tensormem/tensormem/view"
)

// slot is a binding: what was declared, its memory, and how far the current request has got with it.
type slot struct {
	name         string
	role         Role
	dtype        dtype.DType
	max          shape.Shape
	deviceOnly   bool
	host, device side

	done    steps
	in, out windows // valid after inputSet and outputSet
}

// steps is what a request has done with a slot.
type steps uint8

const (
	inputSet steps = 1 << iota
	uploaded
	outputSet
	produced // a run, or whoever asked for the device tensor, has had the chance to write it
	downloaded
)

// side is a slot's memory in one place.
type side struct {
	whole view.Tensor // of the largest shape
	owned bool
}

// windows is both sides in a request's shape.
type windows struct{ host, device view.Tensor }

func given(t view.Tensor) bool { return t.DType() != dtype.Invalid }

func inside(t *view.Tensor) *tensor.Value { return (*tensor.Value)(t) }

// lent returns t such that Free leaves it alone.
func lent(t view.Tensor) view.Tensor {
	r := inside(&t).Ref()
	*r = r.Borrow(0, r.Size())
	return t
}

// newSlot checks a declaration by itself and against the others. It allocates no tensor.
func newSlot(d Binding, others []*slot) (*slot, error) {
	if d.Role == 0 || d.Role > InOut {
		return nil, fmt.Errorf("%s is none of In, Out and InOut: %w", d.Role, shape.ErrInvalid)
	}
	if d.DeviceOnly && given(d.Host) {
		return nil, fmt.Errorf("it is DeviceOnly, and has a Host tensor: %w", shape.ErrInvalid)
	}
	s := &slot{name: d.Name, role: d.Role, deviceOnly: d.DeviceOnly, host: side{whole: d.Host}, device: side{whole: d.Device}}
	if err := s.describe(&d); err != nil {
		return nil, err
	}
	if err := s.checkHost(); err != nil {
		return nil, fmt.Errorf("host side: %w", err)
	}
	if err := s.checkDevice(); err != nil {
		return nil, fmt.Errorf("device side: %w", err)
	}
	for _, other := range others {
		if other.name == s.name {
			return nil, ErrDuplicateName
		}
		if s.clashes(other) {
			return nil, fmt.Errorf("it shares memory with %s %q: %w", other.role, other.name, view.ErrOverlap)
		}
	}
	return s, nil
}

// describe sets the dtype and the largest shape, on which everything that states them must agree.
func (s *slot) describe(d *Binding) (err error) {
	s.dtype = cmp.Or(d.DType, d.Host.DType(), d.Device.DType())
	switch {
	case d.Max == nil && given(d.Host):
		s.max = d.Host.Shape()
	case d.Max == nil && given(d.Device):
		s.max = d.Device.Shape()
	default:
		if s.max, err = shape.New(d.Max...); err != nil {
			return err
		}
	}
	for _, t := range []view.Tensor{d.Host, d.Device} {
		switch {
		case !given(t):
		case t.DType() != s.dtype:
			return fmt.Errorf("its %s tensor is %s, not %s: %w", t.Location(), t.DType(), s.dtype, view.ErrDType)
		case t.Shape() != s.max:
			return fmt.Errorf("its %s tensor is %s, not %s: %w", t.Location(), t.Shape(), s.max, shape.ErrMismatch)
		}
	}
	_, err = tensor.Sized(s.dtype, s.max.Len())
	return err
}

func (s *slot) checkHost() error {
	if !given(s.host.whole) {
		return nil
	}
	t := inside(&s.host.whole)
	if err := t.CheckHost(); err != nil || s.role == In {
		return err
	}
	return t.CheckDestination()
}

func (s *slot) checkDevice() error {
	t := &s.device.whole
	switch {
	case !given(*t):
		return nil
	case t.Location() != view.Device:
		return fmt.Errorf("%s is in %s memory: %w", inside(t).Describe(), t.Location(), view.ErrLocation)
	case !t.IsContiguous():
		return fmt.Errorf("%s is not contiguous: %w", t.Layout(), shape.ErrNeedsCopy)
	case s.role == In && s.deviceOnly:
		return inside(t).Check()
	}
	return cmp.Or(inside(t).Check(), inside(t).CheckWritable())
}

// clashes reports whether one step of a request could write memory of one slot that the other has too.
func (s *slot) clashes(other *slot) bool {
	shared := s.role & other.role
	if shared&Out != 0 {
		return s.device.overlaps(&other.device) || s.host.overlaps(&other.host)
	}
	return shared == In && (!s.deviceOnly || !other.deviceOnly) && s.device.overlaps(&other.device)
}

func (d *side) overlaps(other *side) bool {
	return given(d.whole) && given(other.whole) && tensor.Overlap(inside(&d.whole), inside(&other.whole))
}

// cut sets w to both sides in a request's shape, or fails and leaves it alone.
func (s *slot) cut(w *windows, dims []int) error {
	want, err := shape.New(dims...)
	if err != nil {
		return err
	}
	if want.Rank() != s.max.Rank() {
		return fmt.Errorf("%s has not the rank of the declared %s: %w", want.String(), s.max.String(), shape.ErrMismatch)
	}
	for axis, n := range dims {
		if n > s.max.Dim(axis) {
			return fmt.Errorf("axis %d of %s exceeds the declared %s: %w", axis, want.String(), s.max.String(), shape.ErrRange)
		}
	}
	var cut windows
	if cut.device, err = s.device.window(dims); err == nil && !s.deviceOnly {
		cut.host, err = s.host.window(dims)
	}
	if err == nil {
		*w = cut
	}
	return err
}

// window returns the side's first elements, in row-major order, in a shape that fits.
func (d *side) window(dims []int) (t view.Tensor, err error) {
	t = d.whole
	v := inside(&t)
	switch {
	case v.Check() != nil:
		return view.Tensor{}, v.Check()
	case d.owned: // unlike Window, this lets a 4-bit tensor end inside a byte, whose other half is nobody's
		return t, v.Layout().SetDense(0, dims...)
	case t.IsContiguous():
		return t.Window(0, dims...)
	}
	for axis := 1; axis < len(dims); axis++ {
		if n, _ := v.Layout().Axis(axis); n != dims[axis] {
			return view.Tensor{}, fmt.Errorf("the host tensor %s is strided, so axis %d cannot be shortened to %d: %w",
				t.Layout(), axis, dims[axis], shape.ErrNeedsCopy)
		}
	}
	return t.Slice(0, 0, dims[0])
}

// forget starts a request. The contents of the slot's own memory mean nothing from here on, so a transfer that failed in an
// earlier request no longer counts against it. Only an input that stays on the device carries its contents over.
func (s *slot) forget() {
	s.done = 0
	if s.deviceOnly && s.role != Out {
		return
	}
	for _, d := range [...]*side{&s.host, &s.device} {
		if t := inside(&d.whole); d.owned && !t.Ref().Quiet() && t.Ref().Hold() == nil {
			t.Settle(nil, nil)
			t.Ref().Drop()
		}
	}
}

// result is the slot as an output. An in-out keeps its input's shape unless it is given another.
func (s *slot) result() *windows {
	if s.done&outputSet != 0 {
		return &s.out
	}
	return &s.in
}

// reached fails unless the request has got as far as a step with the slot.
func (s *slot) reached(step steps) error {
	has := s.done
	if s.deviceOnly {
		has |= uploaded | downloaded
	}
	switch {
	case s.role != Out && has&inputSet == 0, s.role == Out && has&outputSet == 0:
		return fmt.Errorf("the shape of %s %q is %w", s.role, s.name, ErrNotSet)
	case s.role != Out && step >= uploaded && has&uploaded == 0:
		return fmt.Errorf("%s %q has not been uploaded: %w", s.role, s.name, ErrNotReady)
	case step >= produced && has&produced == 0:
		return fmt.Errorf("no run has written %s %q: %w", s.role, s.name, ErrNotReady)
	case step >= downloaded && has&downloaded == 0:
		return fmt.Errorf("%s %q has not been downloaded: %w", s.role, s.name, ErrNotReady)
	}
	return nil
}
