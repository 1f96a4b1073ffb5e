package shape

import "fmt"

func (l *Layout) noAxis(op string, axis int) error {
	if l == nil {
		return errNilLayout
	}
	return fmt.Errorf("shape: %s axis %d: %s has %d axes: %w", op, axis, l.shape.String(), l.shape.rank, ErrRange)
}

// narrow keeps n elements of an axis, from the one at first. An empty result keeps its offset, for L1 and L2.
func (l *Layout) narrow(axis, first, n int) {
	l.shape.dims[axis] = n
	total := 1
	for _, d := range l.shape.dims[:l.shape.rank] {
		total *= d
	}
	l.shape.last = total - 1
	if total > 0 {
		l.offset += first * l.strides[axis]
	}
}

// Slice keeps the indices [lo, hi) of an axis.
func (l *Layout) Slice(axis, lo, hi int) error {
	k, ok := fromStart(axis, l.Rank())
	if !ok {
		return l.noAxis("slice", axis)
	}
	if n := l.shape.dims[k]; lo < 0 || lo > hi || hi > n {
		return fmt.Errorf("shape: slice axis %d: [%d:%d] of length %d: %w", axis, lo, hi, n, ErrRange)
	}
	l.narrow(k, lo, hi-lo)
	return nil
}

// Index keeps index i of an axis, and drops the axis.
func (l *Layout) Index(axis, i int) error {
	k, ok := fromStart(axis, l.Rank())
	if !ok {
		return l.noAxis("index", axis)
	}
	if n := l.shape.dims[k]; uint(i) >= uint(n) {
		return fmt.Errorf("shape: index axis %d: %d of length %d: %w", axis, i, n, ErrRange)
	}
	l.narrow(k, i, 1)
	l.drop(k)
	return nil
}

// drop removes an axis of length 1.
func (l *Layout) drop(axis int) {
	l.shape.rank--
	for k := axis; k < l.shape.rank; k++ {
		l.shape.dims[k], l.strides[k] = l.shape.dims[k+1], l.strides[k+1]
	}
	l.shape.dims[l.shape.rank], l.strides[l.shape.rank] = 0, 0
}

// Squeeze drops the given axes, which must have length 1. With no argument it drops every axis of length 1.
func (l *Layout) Squeeze(axes ...int) error {
	if l == nil {
		return errNilLayout
	}
	var named [MaxRank]bool
	for _, axis := range axes {
		k, ok := fromStart(axis, l.shape.rank)
		switch {
		case !ok:
			return l.noAxis("squeeze", axis)
		case named[k]:
			return fmt.Errorf("shape: squeeze %s: axis %d is named twice: %w", l.shape.String(), k, ErrInvalid)
		case l.shape.dims[k] != 1:
			return fmt.Errorf("shape: squeeze axis %d: its length in %s is %d, not 1: %w", axis, l.shape.String(), l.shape.dims[k], ErrMismatch)
		}
		named[k] = true
	}
	for k := l.shape.rank - 1; k >= 0; k-- {
		if named[k] || len(axes) == 0 && l.shape.dims[k] == 1 {
			l.drop(k)
		}
	}
	return nil
}

// Unsqueeze inserts an axis of length 1, which becomes the given axis of the result: 0 puts it first, and -1 last.
func (l *Layout) Unsqueeze(axis int) error {
	if l == nil {
		return errNilLayout
	}
	rank := l.shape.rank + 1
	k, ok := fromStart(axis, rank)
	if !ok {
		return fmt.Errorf("shape: unsqueeze axis %d: %s would have %d axes: %w", axis, l.shape.String(), rank, ErrRange)
	}
	if rank > MaxRank {
		return fmt.Errorf("shape: unsqueeze %s: rank %d exceeds %d: %w", l.shape.String(), rank, MaxRank, ErrInvalid)
	}
	stride := 1 // any would do, but this one keeps a dense layout equal to Dense of its shape
	if k < l.shape.rank {
		stride = l.strides[k] * max(l.shape.dims[k], 1)
	}
	copy(l.shape.dims[k+1:rank], l.shape.dims[k:])
	copy(l.strides[k+1:rank], l.strides[k:])
	l.shape.rank, l.shape.dims[k], l.strides[k] = rank, 1, stride
	return nil
}

// Step keeps every step-th index of an axis, as NumPy's [::step] does. A negative step starts from the end.
func (l *Layout) Step(axis, step int) error {
	k, ok := fromStart(axis, l.Rank())
	if !ok {
		return l.noAxis("step", axis)
	}
	if step == 0 {
		return fmt.Errorf("shape: step axis %d: the step is 0: %w", axis, ErrInvalid)
	}
	n, first := l.shape.dims[k], 0
	if n == 0 {
		return nil
	}
	if step < 0 {
		first = n - 1
	}
	kept := int(uint(n-1)/magnitude(step)) + 1
	l.narrow(k, first, kept)
	if kept > 1 && l.Len() > 0 { // only then does L1 bound the product
		l.strides[k] *= step
	}
	return nil
}

// Permute reorders the axes: axis k of the result is axis axes[k] of l.
func (l *Layout) Permute(axes ...int) error {
	if l == nil {
		return errNilLayout
	}
	var dims, strides [MaxRank]int
	seen := 0
	if len(axes) == l.shape.rank {
		for k, axis := range axes {
			if from, ok := fromStart(axis, len(axes)); ok {
				seen |= 1 << from
				dims[k], strides[k] = l.shape.dims[from], l.strides[from]
			}
		}
	}
	if len(axes) != l.shape.rank || seen != 1<<len(axes)-1 {
		return fmt.Errorf("shape: permute %s: %s must name each of its %d axes once: %w", l.shape.String(), list(axes), l.shape.rank, ErrInvalid)
	}
	l.shape.dims, l.strides = dims, strides
	return nil
}

// Broadcast repeats length-1 axes and adds leading ones, by NumPy's rules, until the shape is dims.
func (l *Layout) Broadcast(dims ...int) error {
	if l == nil {
		return errNilLayout
	}
	wide := Layout{offset: l.offset}
	if err := wide.shape.set(dims); err != nil {
		return err
	}
	added := len(dims) - l.shape.rank
	for k, n := range l.shape.dims[:l.shape.rank] {
		if added < 0 || n != 1 && n != dims[added+k] {
			return fmt.Errorf("shape: broadcast %s to %s: %w", l.shape.String(), list(dims), ErrMismatch)
		}
		if n != 1 {
			wide.strides[added+k] = l.strides[k]
		}
	}
	*l = wide
	return nil
}

// Reshape gives the same elements, in the same row-major order, another shape. One length may be -1. It succeeds exactly
// when NumPy can do so without a copy, and otherwise fails with [ErrNeedsCopy].
func (l *Layout) Reshape(dims ...int) error {
	if l == nil {
		return errNilLayout
	}
	s, err := Infer(l.Len(), dims...)
	if err != nil {
		return err
	}
	next := Layout{shape: s, offset: l.offset}
	if l.IsContiguous() {
		next.pack()
		*l = next
		return nil
	}
	// From the innermost axis out, each new axis is cut from a run of evenly spaced elements. A run that is too short
	// takes in the next old axis, which must continue it.
	old, run, stride := l.shape.rank, 1, 1
	for k := s.rank - 1; k >= 0; k-- {
		for run%s.dims[k] != 0 {
			old--
			switch n := l.shape.dims[old]; {
			case n == 1:
			case run == 1:
				run, stride = n, l.strides[old]
			case l.strides[old] == run*stride:
				run *= n
			default:
				return fmt.Errorf("shape: reshape %s to %s: %w", l.String(), s.String(), ErrNeedsCopy)
			}
		}
		next.strides[k] = stride
		if run /= s.dims[k]; run > 1 {
			stride *= s.dims[k]
		}
	}
	*l = next
	return nil
}

// Window makes a contiguous l a dense layout over some of its elements, starting offset elements in.
func (l *Layout) Window(offset int, dims ...int) error {
	if l == nil {
		return errNilLayout
	}
	if !l.IsContiguous() {
		return fmt.Errorf("shape: window of %s, which is not contiguous: %w", l.String(), ErrNeedsCopy)
	}
	n := count(dims)
	if n < 0 {
		return refuse(dims)
	}
	if offset < 0 || offset > l.Len()-n {
		return fmt.Errorf("shape: window %s: %d elements from offset %d of %d: %w", list(dims), n, offset, l.Len(), ErrRange)
	}
	return l.SetDense(l.offset+offset, dims...)
}
