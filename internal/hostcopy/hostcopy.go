// Package hostcopy copies and converts strided elements in host memory.
//
// [Copy], [Check] and [Convert] take the bases of the buffers and a plan, and trust these invariants:
//
//  1. The plan is in normal form and not empty. Its offsets and strides count elements, or nibbles of a packed type.
//  2. Every element of the plan lies inside its buffer. Neither buffer need be aligned.
//  3. The destination's elements overlap neither each other nor the source's.
//  4. A packed side owns whole bytes, except for the high nibble that follows an odd count of elements.
//
// In return they write the destination's elements and no other byte, read nothing outside the source's span, leave
// the plan alone and allocate nothing. The race detector sees exactly the elements. The two bases escape to the heap;
// the plan does not.
//
// Work narrows in steps. A job is cut into parts for threads, a part into planes of two axes or into tiles, and those
// go to a vector kernel where the CPU's level has one that fits, or else to its twin in Go. Both give the same bits.
package hostcopy

import (
	"errors"
	"fmt"

	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/internal/plan"
	"github.com/tensormem/tensormem/internal/race"
)

var (
	// ErrRange is the error for a value that the destination's type cannot hold.
	ErrRange = errors.New("value out of range")
	// ErrFault is the error for memory that could not be touched. The destination is then partly written.
	ErrFault = errors.New("memory fault")
)

// Copy copies the elements of p, each of size bytes: 1, 2, 4, 8 or 16. Source strides of 0 make it a fill.
func Copy(dst, src pointer, p *plan.Plan, size int) error {
	if a := &p.Axes[0]; !race.Enabled && p.Rank == 1 && a.Dst == 1 && uint(a.Src) <= 1 && a.Len*size <= smallSize {
		return copySmall(at(base(dst), p.Dst*size), at(base(src), p.Src*size), a, size)
	}
	j := job{op: copying, dst: base(dst), src: base(src), dstBits: 8 * size, srcBits: 8 * size}
	return j.start(p)
}

// Convertible returns an error unless [Convert] can turn from into to.
func Convertible(to, from dtype.DType) error {
	switch {
	case to.Bits() == 0 || from.Bits() == 0:
		return fmt.Errorf("cannot convert %v to %v: both must be valid dtypes", from, to)
	case to.IsComplex() != from.IsComplex():
		return fmt.Errorf("cannot convert %v to %v: complex types convert only to and from each other", from, to)
	}
	return nil
}

// Check reads the source side of p, and returns an error matching [ErrRange] if a value has no counterpart in to.
// It ignores the destination side, which therefore need not be in normal form.
func Check(to dtype.DType, src pointer, from dtype.DType, p *plan.Plan) error {
	if !CanFail(to, from) {
		return nil
	}
	q := sourceOrder(p)
	j := job{op: checking, src: base(src), to: to, from: from, srcBits: from.Bits()}
	return j.start(&q)
}

// Convert converts the elements of p, rounding once to nearest even. The types must be [Convertible], and the values
// must have passed [Check]: those that would not are written as unspecified bits.
func Convert(dst pointer, to dtype.DType, src pointer, from dtype.DType, p *plan.Plan) error {
	j := job{op: converting, dst: base(dst), src: base(src), to: to, from: from, dstBits: to.Bits(), srcBits: from.Bits()}
	return j.start(p)
}
