package model

import (
	"slices"

	"github.com/tensormem/tensormem/shape"
)

// List is a view as the position of each element, in row-major order. An element covers Width positions.
type List struct {
	Dims  []int
	At    []int
	Width int
}

// Count is the product of dims.
func Count(dims []int) int {
	n := 1
	for _, d := range dims {
		n *= d
	}
	return n
}

// build asks for the position of each index. The callback may change the index.
func build(dims []int, width int, position func(index []int) int) List {
	l := List{Dims: dims, At: make([]int, Count(dims)), Width: width}
	index := make([]int, len(dims))
	for n := range l.At {
		for k, rest := len(dims)-1, n; k >= 0; k-- {
			index[k], rest = rest%dims[k], rest/dims[k]
		}
		l.At[n] = position(index)
	}
	return l
}

// Strided lists a layout.
func Strided(offset int, dims, strides []int) List {
	return build(dims, 1, func(index []int) int {
		at := offset
		for k, i := range index {
			at += i * strides[k]
		}
		return at
	})
}

// Position is where the element at an index lies.
func (l List) Position(index []int) int {
	n := 0
	for k, i := range index {
		n = n*l.Dims[k] + i
	}
	return l.At[n]
}

// Resize gives l another shape of the same rank. A shorter axis keeps its first elements, and a longer one repeats its last.
func (l List) Resize(dims []int) List {
	return build(dims, l.Width, func(index []int) int {
		for k, n := range l.Dims {
			index[k] = min(index[k], n-1)
		}
		return l.Position(index)
	})
}

// End is one past the last position in use, or 0 if there is none.
func (l List) End() int {
	if len(l.At) == 0 {
		return 0
	}
	return slices.Max(l.At) + l.Width
}

// Contiguous reports whether each element follows the one before.
func (l List) Contiguous() bool {
	for n := 1; n < len(l.At); n++ {
		if l.At[n] != l.At[n-1]+l.Width {
			return false
		}
	}
	return true
}

// Distinct reports whether no two elements share a position.
func (l List) Distinct() bool {
	return len(slices.Compact(slices.Sorted(slices.Values(l.At)))) == len(l.At)
}

// strides returns the only strides that could describe l: those between its first element and that one's neighbours.
func (l List) strides() []int {
	strides := make([]int, len(l.Dims))
	for k, n := range l.Dims {
		if n > 1 && len(l.At) > 0 {
			strides[k] = l.At[Count(l.Dims[k+1:])] - l.At[0]
		}
	}
	return strides
}

func (l List) has(axis int) bool { return axis >= -len(l.Dims) && axis < len(l.Dims) }

// positive counts an axis from the start, if l has it.
func (l List) positive(axis int) int {
	if axis < 0 && l.has(axis) {
		return axis + len(l.Dims)
	}
	return axis
}

// take keeps n indices of an axis, from first and step apart.
func (l List) take(axis, first, step, n int) List {
	dims := slices.Clone(l.Dims)
	dims[axis] = n
	return build(dims, l.Width, func(index []int) int {
		index[axis] = first + index[axis]*step
		return l.Position(index)
	})
}

// Pick keeps these indices of an axis, in this order.
func (l List) Pick(axis int, indices []int) List {
	dims := slices.Clone(l.Dims)
	dims[axis] = len(indices)
	return build(dims, l.Width, func(index []int) int {
		index[axis] = indices[index[axis]]
		return l.Position(index)
	})
}

// Slice models [shape.Layout.Slice]. Like the methods after it, it fails with the sentinel that the library's error must match.
func (l List) Slice(axis, lo, hi int) (List, error) {
	if axis = l.positive(axis); !l.has(axis) || lo < 0 || hi < lo || hi > l.Dims[axis] {
		return l, shape.ErrRange
	}
	return l.take(axis, lo, 1, hi-lo), nil
}

// Index models [shape.Layout.Index].
func (l List) Index(axis, i int) (List, error) {
	axis = l.positive(axis)
	one, err := l.Slice(axis, i, i+1)
	if err == nil {
		one.Dims = slices.Delete(one.Dims, axis, axis+1)
	}
	return one, err
}

// Squeeze models [shape.Layout.Squeeze].
func (l List) Squeeze(axes ...int) (List, error) {
	var named, dims []int
	for _, axis := range axes {
		switch axis = l.positive(axis); {
		case !l.has(axis):
			return l, shape.ErrRange
		case slices.Contains(named, axis):
			return l, shape.ErrInvalid
		case l.Dims[axis] != 1:
			return l, shape.ErrMismatch
		}
		named = append(named, axis)
	}
	for axis, n := range l.Dims {
		if n != 1 || len(named) > 0 && !slices.Contains(named, axis) {
			dims = append(dims, n)
		}
	}
	return List{dims, l.At, l.Width}, nil
}

// Unsqueeze models [shape.Layout.Unsqueeze].
func (l List) Unsqueeze(axis int) (List, error) {
	result := List{make([]int, len(l.Dims)+1), l.At, l.Width}
	if !result.has(axis) {
		return l, shape.ErrRange
	}
	if result.Dims = slices.Insert(slices.Clone(l.Dims), result.positive(axis), 1); malformed(result.Dims) {
		return l, shape.ErrInvalid
	}
	return result, nil
}

// Step models [shape.Layout.Step].
func (l List) Step(axis, step int) (List, error) {
	if axis = l.positive(axis); !l.has(axis) {
		return l, shape.ErrRange
	}
	if step == 0 {
		return l, shape.ErrInvalid
	}
	first, n := 0, 0
	if step < 0 {
		first = l.Dims[axis] - 1
	}
	for i := first; i >= 0 && i < l.Dims[axis]; i += step {
		n++
	}
	return l.take(axis, first, step, n), nil
}

// Permute models [shape.Layout.Permute].
func (l List) Permute(axes ...int) (List, error) {
	dims, axes := make([]int, len(axes)), slices.Clone(axes)
	for k, axis := range axes {
		axes[k] = l.positive(axis)
	}
	for axis, n := range l.Dims {
		k := slices.Index(axes, axis)
		if k < 0 {
			return l, shape.ErrInvalid
		}
		dims[k] = n
	}
	if len(axes) != len(l.Dims) {
		return l, shape.ErrInvalid
	}
	old := make([]int, len(axes))
	return build(dims, l.Width, func(index []int) int {
		for k, axis := range axes {
			old[axis] = index[k]
		}
		return l.Position(old)
	}), nil
}

func malformed(dims []int) bool {
	return len(dims) > shape.MaxRank || slices.ContainsFunc(dims, func(n int) bool { return n < 0 })
}

// Broadcast models [shape.Layout.Broadcast].
func (l List) Broadcast(dims ...int) (List, error) {
	if malformed(dims) {
		return l, shape.ErrInvalid
	}
	added := len(dims) - len(l.Dims)
	for k, n := range l.Dims {
		if added < 0 || n != 1 && n != dims[added+k] {
			return l, shape.ErrMismatch
		}
	}
	return build(dims, l.Width, func(index []int) int {
		for k, n := range l.Dims {
			index[added+k] %= n
		}
		return l.Position(index[added:])
	}), nil
}

// Reshape models [shape.Layout.Reshape]: it succeeds when some strides give the same list.
func (l List) Reshape(dims ...int) (List, error) {
	dims = slices.Clone(dims)
	open := slices.Index(dims, -1)
	if open >= 0 {
		dims[open] = 1
	}
	if malformed(dims) {
		return l, shape.ErrInvalid
	}
	if open >= 0 {
		if Count(dims) == 0 {
			return l, shape.ErrMismatch
		}
		dims[open] = len(l.At) / Count(dims)
	}
	if Count(dims) != len(l.At) {
		return l, shape.ErrMismatch
	}
	next := List{dims, l.At, l.Width}
	if len(l.At) > 0 && !slices.Equal(Strided(l.At[0], dims, next.strides()).At, l.At) {
		return l, shape.ErrNeedsCopy
	}
	return next, nil
}

// Window models [shape.Layout.Window].
func (l List) Window(offset int, dims ...int) (List, error) {
	switch {
	case !l.Contiguous():
		return l, shape.ErrNeedsCopy
	case malformed(dims):
		return l, shape.ErrInvalid
	case offset < 0 || offset > len(l.At)-Count(dims):
		return l, shape.ErrRange
	}
	return List{dims, l.At[offset:][:Count(dims)], l.Width}, nil
}
