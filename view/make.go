package view

import (
	"fmt"
	"reflect"
	"slices"

	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/internal/mem"
	"github.com/tensormem/tensormem/internal/tensor"
	"github.com/tensormem/tensormem/shape"
)

// New allocates a dense view of zeros. On a device it returns once the zeros are there.
func New[T dtype.Element](a Allocator, dims ...int) (v View[T], err error) {
	err = v.t.allocate(a, dtype.Of[T](), dims, true)
	return v, err
}

// Uninit allocates a dense view and does not write to it: it holds whatever the memory held. It is for outputs.
func Uninit[T dtype.Element](a Allocator, dims ...int) (v View[T], err error) {
	err = v.t.allocate(a, dtype.Of[T](), dims, false)
	return v, err
}

// NewTensor is [New] for a dtype that is known only at run time.
func NewTensor(a Allocator, dt dtype.DType, dims ...int) (t Tensor, err error) {
	err = t.allocate(a, dt, dims, true)
	return t, err
}

// UninitTensor is [Uninit] for a dtype that is known only at run time.
func UninitTensor(a Allocator, dt dtype.DType, dims ...int) (t Tensor, err error) {
	err = t.allocate(a, dt, dims, false)
	return t, err
}

var errNoAllocator = fmt.Errorf("the allocator is nil: %w", ErrInvalid)

func (t *Tensor) allocate(a Allocator, dt dtype.DType, dims []int, zeroed bool) error {
	l := t.value().Layout()
	if err := l.SetDense(0, dims...); err != nil {
		return t.refuse("allocate", err)
	}
	size, err := tensor.Sized(dt, l.Len())
	if err != nil {
		return t.refuse("allocate", err)
	}
	if a == nil {
		return t.refuse("allocate", errNoAllocator)
	}
	buffer, err := a.Allocate(size)
	if err != nil {
		return t.refuse("allocate "+dt.String()+l.Shape().String(), err)
	}
	if err := t.value().Adopt((*mem.Ref)(&buffer), dt, size, zeroed, a); err != nil {
		return t.refuse("allocate", err)
	}
	return nil
}

// refuse leaves t the zero value, so that a result whose error was ignored reaches no memory.
func (t *Tensor) refuse(op string, err error) error {
	*t = Tensor{}
	return failed(op, err)
}

// bind finishes a constructor that has set t's layout, or failed to with err.
func (t *Tensor) bind(op string, r mem.Ref, dt dtype.DType, err error) error {
	if err == nil {
		err = t.value().Bind(r, dt)
	}
	if err != nil {
		return t.refuse(op, err)
	}
	return nil
}

// Of returns a dense view that shares data, which must have exactly as many elements. One length may be -1.
// T may be a type of your own, such as "type Token int32": see [dtype.Element].
func Of[T dtype.Element](data []T, dims ...int) (v View[T], err error) {
	err = v.t.bind("of", tensor.Unmanaged(data), dtype.Of[T](), v.t.setExactly(len(data), dims))
	return v, err
}

// OfDType is [Of] for a type built on an 8- or 16-bit integer, whose meaning only the caller knows: another library's
// half-precision or fp8 number, or a small integer of your own. dt must be as wide as T. [As] gives the result a static type.
//
//	t, err := view.OfDType([]float16.Float16{...}, dtype.F16, 2, 3)
func OfDType[T ~int8 | ~int16 | ~uint8 | ~uint16](data []T, dt dtype.DType, dims ...int) (t Tensor, err error) {
	if width := reflect.TypeFor[T]().Bits(); width != dt.Bits() {
		return t, failed("of", fmt.Errorf("%s has %d bits, and %s has %d: %w", reflect.TypeFor[T](), width, dt, dt.Bits(), ErrDType))
	}
	err = t.bind("of", tensor.Unmanaged(data), dt, t.setExactly(len(data), dims))
	return t, err
}

// setExactly gives t a dense layout of exactly n elements.
func (t *Tensor) setExactly(n int, dims []int) error {
	l := t.value().Layout()
	if !slices.Contains(dims, -1) && l.SetDense(0, dims...) == nil && l.Len() == n {
		return nil
	}
	s, err := shape.Infer(n, dims...) // there is a -1 to work out, or an error to word
	*l = shape.Dense(s)
	return err
}

// Over returns a dense view that shares part of data, from element offset. It is bounded by data's length, not its capacity.
func Over[T dtype.Element](data []T, offset int, dims ...int) (v View[T], err error) {
	err = v.t.bind("over", tensor.Unmanaged(data), dtype.Of[T](), v.t.value().Layout().SetDense(offset, dims...))
	return v, err
}

// Strided returns a view that shares data with any layout. The offset and the strides count elements, and strides may be
// zero or negative.
func Strided[T dtype.Element](data []T, offset int, dims, strides []int) (v View[T], err error) {
	*v.t.value().Layout(), err = shape.Strided(offset, dims, strides)
	err = v.t.bind("strided", tensor.Unmanaged(data), dtype.Of[T](), err)
	return v, err
}

// FromBuffer returns a tensor over b with any layout that fits.
func FromBuffer(b Buffer, dt dtype.DType, l shape.Layout) (t Tensor, err error) {
	*t.value().Layout() = l
	err = t.bind("from buffer", mem.Ref(b), dt, (*mem.Ref)(&b).Check())
	return t, err
}

// Wrap returns a dense tensor over the start of outside memory, which may be longer than it needs. Memory that is
// misaligned for the dtype can be copied and transferred, but gives no typed slice. After an error, m.Release is not called.
func Wrap(m Memory, dt dtype.DType, dims ...int) (t Tensor, err error) {
	b, err := NewBuffer(m)
	if err != nil {
		return t, err
	}
	err = t.bind("outside memory", mem.Ref(b), dt, t.value().Layout().SetDense(0, dims...))
	return t, err
}

// As returns t as a typed view, if T is its dtype. See [Tensor.Reinterpret] for another.
func As[T dtype.Element](t Tensor) (View[T], error) {
	if want := dtype.Of[T](); t.DType() != want {
		return View[T]{}, failed("as", fmt.Errorf("%s is not %s: %w", t.value().Describe(), want, ErrDType))
	}
	return View[T]{t: t}, nil
}
