package shape

import (
	"fmt"
	"math"
	"math/bits"
)

// Layout places a shape in a buffer: the element at an index lies at the offset plus the sum of index times stride.
// Strides may be zero or negative. Those of length-1 axes, and of empty layouts, mean nothing.
//
// The zero value is a scalar at position 0. A Layout is a plain value, but too large to pass around for free, so its
// methods work on it in place: copy it first to keep the original. A method that fails leaves it unchanged. A nil
// *Layout reads as the zero value, and cannot be changed.
type Layout struct {
	// Invariants, which everything that turns a position into an address relies on:
	//
	//	L1. The offset is not negative, and every element's position is in [0, math.MaxInt).
	//	L2. A derived layout has only positions that its parent has. If it is empty, its offset is at most the end of its
	//	    parent's span.
	shape   Shape
	offset  int
	strides [MaxRank]int // zero from the rank on
}

var errNilLayout = fmt.Errorf("shape: the *Layout is nil: %w", ErrInvalid)

// scalar is what a nil *Layout reads as. Nothing writes it.
var scalar Layout

func (l *Layout) orScalar() *Layout {
	if l == nil {
		return &scalar
	}
	return l
}

// Dense returns the row-major layout of s, from position 0.
func Dense(s Shape) Layout {
	l := Layout{shape: s}
	l.pack()
	return l
}

// SetDense makes l the row-major layout of a shape, from position offset.
func (l *Layout) SetDense(offset int, dims ...int) error {
	if l == nil {
		return errNilLayout
	}
	n := count(dims)
	if n < 0 {
		return refuse(dims)
	}
	if offset < 0 || offset > math.MaxInt-n {
		return badOffset(offset, n)
	}
	for k := len(dims); k < l.shape.rank; k++ {
		l.shape.dims[k], l.strides[k] = 0, 0
	}
	l.shape.rank, l.shape.last, l.offset = len(dims), n-1, offset
	for k, stride := len(dims)-1, 1; k >= 0; k-- {
		l.shape.dims[k], l.strides[k] = dims[k], stride
		stride *= max(dims[k], 1)
	}
	return nil
}

func badOffset(offset, n int) error {
	if offset < 0 {
		return fmt.Errorf("shape: offset %d is negative: %w", offset, ErrRange)
	}
	return fmt.Errorf("shape: %d elements from offset %d overflow an int: %w", n, offset, ErrOverflow)
}

func (l *Layout) pack() {
	l.strides = [MaxRank]int{}
	for k, stride := l.shape.rank-1, 1; k >= 0; k-- {
		l.strides[k] = stride
		stride *= max(l.shape.dims[k], 1)
	}
}

// Strided returns the layout with this offset and one stride for each length. No element may lie before position 0.
func Strided(offset int, dims, strides []int) (Layout, error) {
	l := Layout{offset: offset}
	if err := l.shape.set(dims); err != nil {
		return Layout{}, err
	}
	if len(strides) != len(dims) {
		return Layout{}, fmt.Errorf("shape: %d strides for %s: %w", len(strides), list(dims), ErrInvalid)
	}
	if offset < 0 {
		return Layout{}, badOffset(offset, l.Len())
	}
	copy(l.strides[:], strides)
	if l.Len() == 0 {
		return l, nil
	}
	below, above := uint(0), uint(offset)
	for k, n := range dims {
		carry, reach := bits.Mul(uint(n-1), magnitude(strides[k]))
		if strides[k] < 0 {
			below += reach
		} else {
			above += reach
		}
		if carry != 0 || max(reach, below, above) >= math.MaxInt {
			return Layout{}, fmt.Errorf("shape: positions of %s overflow an int: %w", l.String(), ErrOverflow)
		}
	}
	if above >= math.MaxInt {
		return Layout{}, badOffset(offset, 1)
	}
	if below > uint(offset) {
		return Layout{}, fmt.Errorf("shape: %s reaches position %d: %w", l.String(), offset-int(below), ErrRange)
	}
	return l, nil
}

func magnitude(n int) uint {
	if n < 0 {
		return -uint(n)
	}
	return uint(n)
}

// Shape returns the lengths.
func (l *Layout) Shape() Shape { return l.orScalar().shape }

// Rank is the number of axes.
func (l *Layout) Rank() int { return l.orScalar().shape.rank }

// Len is the number of elements.
func (l *Layout) Len() int { return l.orScalar().shape.last + 1 }

// Offset is the position of the element whose index is all zeros.
func (l *Layout) Offset() int { return l.orScalar().offset }

// Axis returns the length and the stride of an axis, or [NoDim] and 0 if there is no such axis.
func (l *Layout) Axis(axis int) (length, stride int) {
	k, ok := fromStart(axis, l.Rank())
	if !ok {
		return NoDim, 0
	}
	return l.shape.dims[k], l.strides[k]
}

// Strides returns the strides in a slice of the caller's own.
func (l *Layout) Strides() []int {
	strides, rank := l.orScalar().strides, l.Rank()
	return strides[:rank:rank]
}

// Span returns the smallest range of positions, [lo, hi), that covers every element, gaps included. That of an empty
// layout is empty and lies at its offset.
func (l *Layout) Span() (lo, hi int) {
	l = l.orScalar()
	if l.Len() == 0 {
		return l.offset, l.offset
	}
	lo, hi = l.offset, l.offset+1
	for k, n := range l.shape.dims[:l.shape.rank] {
		reach := (n - 1) * l.strides[k]
		lo, hi = lo+min(reach, 0), hi+max(reach, 0)
	}
	return lo, hi
}

// Position returns where the element at an index lies.
func (l *Layout) Position(index ...int) (int, error) {
	if l == nil {
		return 0, errNilLayout
	}
	if len(index) != l.shape.rank {
		return 0, fmt.Errorf("shape: index %s has %d axes, and %s has %d: %w", list(index), len(index), l.shape.String(), l.shape.rank, ErrInvalid)
	}
	at := l.offset
	for k, i := range index {
		if uint(i) >= uint(l.shape.dims[k]) {
			return 0, fmt.Errorf("shape: index %s in %s: %w", list(index), l.shape.String(), ErrRange)
		}
		at += i * l.strides[k]
	}
	return at, nil
}

// IsContiguous reports whether the elements follow each other in row-major order. Having no gaps is not enough.
func (l *Layout) IsContiguous() bool {
	for k, next := l.Rank()-1, 1; k >= 0; k-- {
		n := l.shape.dims[k]
		if n != 1 && l.strides[k] != next {
			return l.Len() == 0
		}
		next *= n
	}
	return true
}

// IsDisjoint reports whether the layout can be written to: taken by absolute stride, and ignoring length-1 axes, each
// stride exceeds the reach of the smaller ones. Then no two elements share a position. The exact test is NP-hard, so a
// few interleaved layouts fail this one although they do not overlap.
func (l *Layout) IsDisjoint() bool {
	if l.Len() <= 1 {
		return true
	}
	dims := l.shape.dims[:l.shape.rank]
	for k, n := range dims {
		if n == 1 {
			continue
		}
		stride, reach := magnitude(l.strides[k]), uint(0)
		for j, m := range dims {
			if other := magnitude(l.strides[j]); j != k && other <= stride {
				reach += uint(m-1) * other
			}
		}
		if stride <= reach {
			return false
		}
	}
	return true
}
