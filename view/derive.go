package view

import (
	"github.com/tensormem/tensormem/internal/tensor"
	"github.com/tensormem/tensormem/shape"
)

// Cut indexes and slices several axes at once, with one selector for each axis from the first. Axes that get none are
// kept whole. NumPy's cache[layer, :, lo:hi] is
//
//	cache.Cut(shape.Index(layer), shape.All(), shape.Range(lo, hi))
func (t Tensor) Cut(selectors ...shape.Selector) (Tensor, error) {
	err := t.cut(selectors)
	return t, err
}

// Slice returns the indices [lo, hi) of an axis. Here and in every other call, a negative axis counts from the end.
func (t Tensor) Slice(axis, lo, hi int) (Tensor, error) {
	err := t.slice(axis, lo, hi)
	return t, err
}

// Index returns index i of an axis, without that axis.
func (t Tensor) Index(axis, i int) (Tensor, error) {
	err := t.index(axis, i)
	return t, err
}

// Step returns every step-th index of an axis, as NumPy's [::step] does. A negative step reverses.
func (t Tensor) Step(axis, step int) (Tensor, error) {
	err := t.step(axis, step)
	return t, err
}

// Squeeze drops the given axes, which must have length 1. With no argument it drops every axis of length 1.
func (t Tensor) Squeeze(axes ...int) (Tensor, error) {
	err := t.squeeze(axes)
	return t, err
}

// Unsqueeze inserts an axis of length 1, which becomes the given axis of the result: 0 puts it first, and -1 last.
func (t Tensor) Unsqueeze(axis int) (Tensor, error) {
	err := t.unsqueeze(axis)
	return t, err
}

// Permute reorders the axes: axis k of the result is axis axes[k] of t.
func (t Tensor) Permute(axes ...int) (Tensor, error) {
	err := t.permute(axes)
	return t, err
}

// Broadcast returns a read-only view that repeats length-1 axes and adds leading ones, by NumPy's rules.
func (t Tensor) Broadcast(dims ...int) (Tensor, error) {
	err := t.broadcast(dims)
	return t, err
}

// Reshape returns the same elements in another shape. One length may be -1. It succeeds exactly when NumPy can do so
// without a copy.
func (t Tensor) Reshape(dims ...int) (Tensor, error) {
	err := t.reshape(dims)
	return t, err
}

// Window returns a dense tensor over part of a contiguous one, starting offset elements in. This is how one oversized
// buffer serves batches of any size. The window is bounded by t, not by the buffer.
func (t Tensor) Window(offset int, dims ...int) (Tensor, error) {
	err := t.window(offset, dims)
	return t, err
}

// ReadOnly returns a view that refuses writes, as do all derived from it.
func (t Tensor) ReadOnly() Tensor {
	t.value().Ref().SetReadOnly()
	return t
}

// The exported methods of Tensor and View copy the value once, as their receiver, and these edit that copy in place.

func (t *Tensor) cut(selectors []shape.Selector) error {
	l, end := t.edit()
	return t.edited(end, l.Cut(selectors...))
}

func (t *Tensor) slice(axis, lo, hi int) error {
	l, end := t.edit()
	return t.edited(end, l.Slice(axis, lo, hi))
}

func (t *Tensor) index(axis, i int) error {
	l, end := t.edit()
	return t.edited(end, l.Index(axis, i))
}

func (t *Tensor) step(axis, step int) error {
	l, end := t.edit()
	return t.edited(end, l.Step(axis, step))
}

func (t *Tensor) squeeze(axes []int) error {
	l, end := t.edit()
	return t.edited(end, l.Squeeze(axes...))
}

func (t *Tensor) unsqueeze(axis int) error {
	l, end := t.edit()
	return t.edited(end, l.Unsqueeze(axis))
}

func (t *Tensor) permute(axes []int) error {
	l, end := t.edit()
	return t.edited(end, l.Permute(axes...))
}

func (t *Tensor) broadcast(dims []int) error {
	l, end := t.edit()
	err := l.Broadcast(dims...)
	if err == nil && t.value().Plain() {
		_, err = tensor.Sized(t.value().DType(), l.Len()) // T2
	}
	t.value().Ref().SetReadOnly()
	return t.edited(end, err)
}

func (t *Tensor) reshape(dims []int) error {
	l, end := t.edit()
	return t.edited(end, l.Reshape(dims...))
}

func (t *Tensor) window(offset int, dims []int) error {
	l, end := t.edit()
	return t.edited(end, l.Window(offset, dims...))
}

// edit returns the layout to change, and where it ends if edited has to check the result; otherwise -1.
func (t *Tensor) edit() (l *shape.Layout, end int) {
	v := t.value()
	if v.Plain() {
		return v.Layout(), -1
	}
	return v.Layout(), v.End()
}

func (t *Tensor) edited(end int, err error) error {
	if err == nil && end >= 0 {
		err = t.value().Derived(end)
	}
	if err != nil {
		return t.refuse("derive", err)
	}
	return nil
}
