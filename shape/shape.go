// Package shape is the index algebra of tensors: a [Shape] says how many elements there are along each axis, and a
// [Layout] says where each one lies in a buffer. Both are small values that count elements, never bytes, and know
// nothing of memory or element types.
//
// All arithmetic is checked when a value is made, so a value that exists cannot overflow later. Calls that succeed make
// no heap allocation, except those that return a slice or a string.
//
// A negative axis counts from the end, so -1 is the last. Indices along an axis are never negative.
//
//	s, _ := shape.New(4, 5)
//	l := shape.Dense(s)
//	_ = l.Slice(1, 2, 4) // columns 2 and 3: [4,2] strides [5,1] offset 2
package shape

import (
	"errors"
	"fmt"
	"iter"
	"math"
	"math/bits"
	"slices"
)

// MaxRank is the most axes that a shape can have.
const MaxRank = 12

// NoDim is the length that [Shape.Dim] and [Layout.Axis] report for an axis that does not exist. Every call that takes a
// length refuses it. It is not -1, which asks Reshape to work a length out.
const NoDim = -2

// Every error of this package matches one of these under [errors.Is].
var (
	ErrInvalid   = errors.New("invalid argument")
	ErrOverflow  = errors.New("too large")
	ErrRange     = errors.New("out of range")
	ErrMismatch  = errors.New("shapes do not match")
	ErrNeedsCopy = errors.New("needs a copy")
)

// Shape is a list of up to [MaxRank] lengths. The zero value is the shape of a scalar: no axes and one element.
// Shapes are immutable, and compare with ==.
type Shape struct {
	rank int
	last int          // the number of elements less one, so that the zero value holds one
	dims [MaxRank]int // zero from rank on
}

// New returns the shape with these lengths. The product of those that are not zero must fit an int.
func New(dims ...int) (s Shape, err error) {
	err = s.set(dims)
	return s, err
}

// Infer is [New] for a shape of exactly n elements. One length may be -1, and is worked out from the others.
func Infer(n int, dims ...int) (Shape, error) {
	var s Shape
	var known [MaxRank]int
	open := slices.Index(dims, -1)
	if open >= 0 && len(dims) <= MaxRank {
		if slices.Contains(dims[open+1:], -1) {
			return Shape{}, fmt.Errorf("shape: %s has more than one -1: %w", list(dims), ErrInvalid)
		}
		copy(known[:], dims)
		known[open] = 1
		if s.set(known[:len(dims)]) != nil {
			return Shape{}, refuseAs(known[:len(dims)], dims)
		}
		if n < 0 || s.Len() == 0 || n%s.Len() != 0 {
			return Shape{}, fmt.Errorf("shape: no single length for the -1 in %s gives %d elements: %w", list(dims), n, ErrMismatch)
		}
		s.dims[open], s.last = n/s.Len(), n-1
		return s, nil
	}
	if err := s.set(dims); err != nil {
		return Shape{}, err
	}
	if s.Len() != n {
		return Shape{}, fmt.Errorf("shape: %s has %d elements, not %d: %w", list(dims), s.Len(), n, ErrMismatch)
	}
	return s, nil
}

// count returns the number of elements, or -1 if dims make no shape.
func count(dims []int) int {
	n, present := uint(1), -1
	for _, d := range dims {
		if d == 0 {
			present = 0
			continue
		}
		var carry uint
		if carry, n = bits.Mul(n, uint(d)); carry != 0 || n > math.MaxInt {
			return -1
		}
	}
	if len(dims) > MaxRank {
		return -1
	}
	return int(n) & present
}

// refuse says why count did.
func refuse(dims []int) error { return refuseAs(dims, dims) }

// refuseAs is refuse for lengths that the caller wrote as given.
func refuseAs(dims, given []int) error {
	if len(dims) > MaxRank {
		return fmt.Errorf("shape: rank %d exceeds %d: %w", len(dims), MaxRank, ErrInvalid)
	}
	if slices.Min(dims) < 0 {
		return fmt.Errorf("shape: %s has a negative length: %w", list(given), ErrInvalid)
	}
	return fmt.Errorf("shape: the product of %s overflows an int: %w", list(given), ErrOverflow)
}

func (s *Shape) set(dims []int) error {
	n := count(dims)
	if n < 0 {
		return refuse(dims)
	}
	*s = Shape{rank: len(dims), last: n - 1}
	copy(s.dims[:], dims)
	return nil
}

// Rank is the number of axes.
func (s Shape) Rank() int { return s.rank }

// Len is the number of elements.
func (s Shape) Len() int { return s.last + 1 }

// Dim is the length of an axis, or [NoDim] if there is no such axis.
func (s Shape) Dim(axis int) int {
	k, ok := fromStart(axis, s.rank)
	if !ok {
		return NoDim
	}
	return s.dims[k]
}

// fromStart counts an axis from the start, and reports whether it is one of rank axes.
func fromStart(axis, rank int) (k int, ok bool) {
	if axis < 0 {
		axis += rank
	}
	return axis, uint(axis) < uint(rank)
}

// Dims returns the lengths in a slice of the caller's own.
func (s Shape) Dims() []int { return s.dims[:s.rank:s.rank] }

// Indices yields every index in row-major order. The slice is reused from one to the next, and must not be changed.
func (s Shape) Indices() iter.Seq[[]int] {
	return func(yield func([]int) bool) {
		var index [MaxRank]int
		for range s.Len() {
			if !yield(index[:s.rank:s.rank]) {
				return
			}
			for k := s.rank - 1; k >= 0; k-- {
				if index[k]++; index[k] < s.dims[k] {
					break
				}
				index[k] = 0
			}
		}
	}
}
