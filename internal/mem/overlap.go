package mem

import (
	"cmp"
	"math"
	"slices"
	"sync"

	"github.com/tensormem/tensormem/shape"
)

// Overlaps reports whether two accesses may share a byte. It is exact for cuts of one tensor that are apart along an axis, and
// for nearly all others. The general question is NP-hard, and where it would take long the answer is true.
func (a *Access) Overlaps(b *Access) bool {
	if !a.overlaps(&b.box) {
		return false
	}
	if a.indices == nil {
		a, b = b, a
	}
	const fewPairs = 64
	switch {
	case a.indices == nil:
		return true
	case b.indices != nil && len(a.indices)*len(b.indices) > fewPairs:
		return picksOverlap(a, b)
	}
	return !a.eachBox(func(x box) bool { return b.eachBox(func(y box) bool { return !x.overlaps(&y) }) })
}

// searchSteps bounds the search for a shared byte. Cuts of one tensor take a few steps for each axis.
const searchSteps = 1024

// overlaps asks whether steps along a's axes, less steps along b's, can make up the distance between the boxes.
func (a *box) overlaps(b *box) bool {
	if a.Hi <= b.Lo || b.Hi <= a.Lo || a.Lo == a.Hi || b.Lo == b.Hi {
		return false
	}
	if a.rank == 0 && b.rank == 0 {
		return true
	}
	// Counting b's steps backwards from its last run makes all of them additions.
	var room [2 * shape.MaxRank]axis
	axes := append(append(room[:0], a.axes[:a.rank]...), b.axes[:b.rank]...)
	slices.SortFunc(axes, func(x, y axis) int { return cmp.Compare(y.stride, x.stride) })
	count, reach := 0, 0
	for _, x := range axes {
		reach += (x.n - 1) * x.stride
		if count > 0 && axes[count-1].stride == x.stride {
			axes[count-1].n += x.n - 1
		} else {
			axes[count] = x
			count++
		}
	}
	widths := int(a.Hi-a.Lo) + int(b.Hi-b.Lo) - reach
	hi := int(b.Hi-a.Lo) - 1
	steps := searchSteps
	return reaches(axes[:count], reach, hi-widths+2, hi, &steps)
}

// reaches reports whether some steps along the axes, which add up to at most reach, give a sum from lo to hi inclusive.
func reaches(axes []axis, reach, lo, hi int, steps *int) bool {
	if lo, hi = max(lo, 0), min(hi, reach); lo > hi {
		return false
	}
	if *steps--; len(axes) == 0 || *steps < 0 {
		return true
	}
	// The outer axes give only multiples of their common divisor, and the inner ones must bridge the rest.
	divisor, inner := 0, reach
	for _, x := range axes {
		divisor, inner = gcd(divisor, x.stride), inner-(x.n-1)*x.stride
		if hi/divisor*divisor < lo-inner {
			return false
		}
	}
	x := axes[0]
	inner = reach - (x.n-1)*x.stride
	for k := (max(lo-inner, 0) + x.stride - 1) / x.stride; k < x.n && k*x.stride <= hi; k++ {
		if reaches(axes[1:], inner, lo-k*x.stride, hi-k*x.stride, steps) {
			return true
		}
	}
	return false
}

func gcd(a, b int) int {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}

var spanLists = sync.Pool{New: func() any { return new([]span) }}

// picksOverlap compares two long lists of picks in n log n steps. Addresses are taken modulo the axes outside the picked ones,
// which leaves one span for each run of indices.
func picksOverlap(a, b *Access) bool {
	period := 0
	for _, side := range [...]*Access{a, b} {
		for _, x := range side.axes[:side.picked] {
			period = gcd(period, x.stride)
		}
	}
	period = cmp.Or(period, math.MaxInt)

	list := spanLists.Get().(*[]span)
	defer spanLists.Put(list)
	spans := (*list)[:0]
	a.eachBox(func(x box) bool {
		first, second := x.remainders(period)
		if spans = append(spans, first); second.hi > 0 {
			spans = append(spans, second)
		}
		return true
	})
	*list = spans
	slices.SortFunc(spans, func(x, y span) int { return cmp.Compare(x.lo, y.lo) })
	for k := 1; k < len(spans); k++ {
		spans[k].hi = max(spans[k].hi, spans[k-1].hi)
	}
	hits := func(s span) bool {
		after, _ := slices.BinarySearchFunc(spans, s.hi, func(x span, hi uintptr) int { return cmp.Compare(x.lo, hi) })
		return after > 0 && spans[after-1].hi > s.lo
	}
	return !b.eachBox(func(y box) bool {
		first, second := y.remainders(period)
		return !hits(first) && !hits(second)
	})
}
