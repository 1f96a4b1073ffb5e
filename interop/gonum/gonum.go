// Package gonum shares matrices between views and gonum, in both directions, without copying. Gonum takes a slice and a
// row stride, so a block of a larger matrix is shared as it is. For a transposed view, share the view that it came from,
// and call T.
package gonum

import (
	"fmt"
	"reflect"

	"gonum.org/v1/gonum/blas/blas32"
	"gonum.org/v1/gonum/blas/blas64"
	"gonum.org/v1/gonum/mat"

	"github.com/tensormem/tensormem/shape"
	"github.com/tensormem/tensormem/view"
)

// Dense returns a matrix over v, a writable host view with two axes, whose rows are contiguous and in order. It waits for
// v's transfers, and keeps the memory until release is called. Like a raw slice, the matrix must not be used after that,
// or during a later transfer that conflicts with it.
//
// Reset, and then reusing the matrix, makes gonum write to the gaps between v's rows. It never reaches past the last.
func Dense(v view.View[float64]) (m *mat.Dense, release func(), err error) {
	data, stride, release, err := lend(v)
	if err != nil {
		return nil, nil, fmt.Errorf("gonum: dense: %w", err)
	}
	m = new(mat.Dense)
	m.SetRawMatrix(blas64.General{Rows: v.Shape().Dim(0), Cols: v.Shape().Dim(1), Stride: stride, Data: data})
	return m, release, nil
}

// General32 is [Dense] for float32, which gonum has only in its BLAS.
func General32(v view.View[float32]) (m blas32.General, release func(), err error) {
	data, stride, release, err := lend(v)
	if err != nil {
		return m, nil, fmt.Errorf("gonum: general32: %w", err)
	}
	return blas32.General{Rows: v.Shape().Dim(0), Cols: v.Shape().Dim(1), Stride: stride, Data: data}, release, nil
}

func lend[T float32 | float64](v view.View[T]) (data []T, stride int, release func(), err error) {
	if release, err = v.Tensor().Hold(); err != nil {
		return nil, 0, nil, err
	}
	if stride, err = rowStride(v.Tensor().Layout()); err == nil {
		data, err = v.Span()
	}
	if err != nil {
		release()
		return nil, 0, nil, err
	}
	return data, stride, release, nil
}

func rowStride(l shape.Layout) (int, error) {
	if l.Rank() != 2 || l.Len() == 0 {
		return 0, fmt.Errorf("shape %s: a matrix has two axes and at least one element: %w", l.Shape(), shape.ErrInvalid)
	}
	rows, stride := l.Axis(0)
	columns, step := l.Axis(1)
	if rows == 1 {
		stride = columns
	}
	if columns > 1 && step != 1 || stride < columns {
		return 0, fmt.Errorf("%s: the rows must be contiguous and in order: %w", l, shape.ErrNeedsCopy)
	}
	return stride, nil
}

// View returns a view that shares m's elements, such as those of a *mat.Dense or a slice of one.
func View(m mat.RawMatrixer) (view.View[float64], error) {
	if v := reflect.ValueOf(m); m == nil || v.Kind() == reflect.Pointer && v.IsNil() {
		return view.View[float64]{}, fmt.Errorf("gonum: view: the matrix is nil: %w", view.ErrInvalid)
	}
	raw := m.RawMatrix()
	return view.Strided(raw.Data, 0, []int{raw.Rows, raw.Cols}, []int{raw.Stride, 1})
}

// View32 is [View] for float32.
func View32(m blas32.General) (view.View[float32], error) {
	return view.Strided(m.Data, 0, []int{m.Rows, m.Cols}, []int{m.Stride, 1})
}
