// Package gorgonia shares memory between views and gorgonia.org/tensor, in both directions, without copying.
//
// That library makes a tensor only over a dense slice of exactly its length. To share rows with gaps between them, share
// the view that they came from and slice that, as the example of [Dense] does.
package gorgonia

import (
	"fmt"
	"reflect"
	"slices"

	"gorgonia.org/tensor"

	"github.com/tensormem/tensormem/shape"
	"github.com/tensormem/tensormem/view"
)

// Element is the types that both libraries have.
type Element interface {
	bool | int8 | int16 | int32 | int64 | uint8 | uint16 | uint32 | uint64 | float32 | float64 | complex64 | complex128
}

// Dense returns a tensor over v, a contiguous, writable host view that is not empty. It waits for v's transfers, and keeps
// the memory until release is called. Like a raw slice, the tensor must not be used after that, or during a later
// transfer that conflicts with it.
func Dense[T Element](v view.View[T]) (d *tensor.Dense, release func(), err error) {
	release, err = v.Tensor().Hold()
	if err != nil {
		return nil, nil, fmt.Errorf("gorgonia: dense: %w", err)
	}
	data, err := v.Data()
	if err == nil && len(data) == 0 {
		err = fmt.Errorf("shape %s has no elements: %w", v.Shape(), shape.ErrInvalid)
	}
	if err != nil {
		release()
		return nil, nil, fmt.Errorf("gorgonia: dense: %w", err)
	}
	d = tensor.New(tensor.WithShape(v.Shape().Dims()...), tensor.WithBacking(data))
	return d, release, nil
}

// View returns a view that shares d's elements, whatever its slicing, transposition or order. A masked tensor is refused,
// since the view would show what the mask hides.
func View[T Element](d *tensor.Dense) (v view.View[T], err error) {
	switch {
	case d == nil || d.Dtype().Type == nil:
		err = fmt.Errorf("the tensor is nil or the zero value: %w", view.ErrInvalid)
	case d.Dtype().Type != reflect.TypeFor[T]():
		err = fmt.Errorf("the tensor is of %v, not %v: %w", d.Dtype().Type, reflect.TypeFor[T](), view.ErrDType)
	case !d.IsNativelyAccessible():
		err = fmt.Errorf("the tensor's memory is out of the host's reach: %w", view.ErrLocation)
	case d.IsMasked():
		err = fmt.Errorf("the tensor is masked: %w", shape.ErrNeedsCopy)
	default:
		v, err = view.Strided(elements[T](d), 0, d.Shape(), strides(d))
	}
	if err != nil {
		return v, fmt.Errorf("gorgonia: view: %w", err)
	}
	return v, nil
}

// strides has one for each axis. The tensor may have only one for a row or a column, and none for a single element.
func strides(d *tensor.Dense) []int {
	switch given := d.Strides(); {
	case d.Shape().TotalSize() == 1:
		return make([]int, len(d.Shape()))
	case len(given) == 1:
		return slices.Repeat(given, len(d.Shape()))
	default:
		return given
	}
}
