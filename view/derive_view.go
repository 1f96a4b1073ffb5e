package view

// ReadOnly is [Tensor.ReadOnly].
func (v View[T]) ReadOnly() View[T] { return View[T]{t: v.t.ReadOnly()} }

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
