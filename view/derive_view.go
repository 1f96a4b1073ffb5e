package view

import "github.com/tensormem/tensormem/shape"

// ReadOnly is [Tensor.ReadOnly].
func (v View[T]) ReadOnly() View[T] { return View[T]{t: v.t.ReadOnly()} }

// Cut is [Tensor.Cut].
func (v View[T]) Cut(selectors ...shape.Selector) (View[T], error) {
	err := v.t.cut(selectors)
	return v, err
}

// Slice is [Tensor.Slice].
func (v View[T]) Slice(axis, lo, hi int) (View[T], error) {
	err := v.t.slice(axis, lo, hi)
	return v, err
}

// Index is [Tensor.Index].
func (v View[T]) Index(axis, i int) (View[T], error) {
	err := v.t.index(axis, i)
	return v, err
}

// Step is [Tensor.Step].
func (v View[T]) Step(axis, step int) (View[T], error) {
	err := v.t.step(axis, step)
	return v, err
}

// Squeeze is [Tensor.Squeeze].
func (v View[T]) Squeeze(axes ...int) (View[T], error) {
	err := v.t.squeeze(axes)
	return v, err
}

// Unsqueeze is [Tensor.Unsqueeze].
func (v View[T]) Unsqueeze(axis int) (View[T], error) {
	err := v.t.unsqueeze(axis)
	return v, err
}

// Permute is [Tensor.Permute].
func (v View[T]) Permute(axes ...int) (View[T], error) {
	err := v.t.permute(axes)
	return v, err
}

// Broadcast is [Tensor.Broadcast].
func (v View[T]) Broadcast(dims ...int) (View[T], error) {
	err := v.t.broadcast(dims)
	return v, err
}

// Reshape is [Tensor.Reshape].
func (v View[T]) Reshape(dims ...int) (View[T], error) {
	err := v.t.reshape(dims)
	return v, err
}

// Window is [Tensor.Window].
func (v View[T]) Window(offset int, dims ...int) (View[T], error) {
	err := v.t.window(offset, dims)
	return v, err
}
