// Package plan turns two layouts into the fewest runs. It is pure: host copies and transfers both follow its plans.
package plan

import "github.com/tensormem/tensormem/shape"

// MaxRank is the most axes that a plan has.
const MaxRank = shape.MaxRank

// Axis is one loop of a copy: Len steps, of Dst elements on one side and Src on the other.
type Axis struct{ Len, Dst, Src int }

// Plan is a copy as nested loops, outermost first, starting Dst and Src elements into the two buffers.
//
// In normal form, which Normalize gives, Rank is at least 1, every Axis.Dst is positive and they fall from each axis
// to the next, and no two neighbours can be merged. No Len is 0, and Len is 1 only in the plan of a single element,
// whose strides are 1. Axis.Src may be zero or negative.
type Plan struct {
	Rank     int
	Dst, Src int
	Axes     [MaxRank]Axis
}

// Len counts the elements that p copies.
func (p *Plan) Len() int {
	n := 1
	for _, a := range p.Axes[:p.Rank] {
		n *= a.Len
	}
	return n
}

// Swap exchanges the two sides. The result is not in normal form.
func (p *Plan) Swap() {
	p.Dst, p.Src = p.Src, p.Dst
	for k := range p.Axes[:p.Rank] {
		a := &p.Axes[k]
		a.Dst, a.Src = a.Src, a.Dst
	}
}

// Normalize reorders, reverses and merges the loops of a plan that is not empty. The same pairs of elements are copied.
// Axes whose Dst is zero, which only a swapped plan has, go outermost.
func (p *Plan) Normalize() {
	n := 0
	for _, a := range p.Axes[:p.Rank] {
		if a.Len == 1 {
			continue
		}
		if a.Dst < 0 || a.Dst == 0 && a.Src < 0 {
			p.Dst += (a.Len - 1) * a.Dst
			p.Src += (a.Len - 1) * a.Src
			a.Dst, a.Src = -a.Dst, -a.Src
		}
		k := n
		for ; k > 0 && uint(p.Axes[k-1].Dst-1) < uint(a.Dst-1); k-- { // unsigned, so that 0 sorts as the largest
			p.Axes[k] = p.Axes[k-1]
		}
		p.Axes[k] = a
		n++
	}
	if n == 0 {
		p.Rank, p.Axes[0] = 1, Axis{1, 1, 1}
		return
	}
	last := 0
	for _, a := range p.Axes[1:n] {
		if outer := &p.Axes[last]; outer.Dst == a.Len*a.Dst && outer.Src == a.Len*a.Src {
			*outer = Axis{outer.Len * a.Len, a.Dst, a.Src}
		} else {
			last++
			p.Axes[last] = a
		}
	}
	p.Rank = last + 1
}

// Each calls visit with the start of every pass through the loops inside the first outer axes, in order, until it
// returns false.
func (p *Plan) Each(outer int, visit func(dst, src int) bool) {
	var index [MaxRank]int
	dst, src := p.Dst, p.Src
	for visit(dst, src) {
		k := outer - 1
		for ; k >= 0; k-- {
			a := &p.Axes[k]
			if index[k]++; index[k] < a.Len {
				dst, src = dst+a.Dst, src+a.Src
				break
			}
			index[k] = 0
			dst, src = dst-(a.Len-1)*a.Dst, src-(a.Len-1)*a.Src
		}
		if k < 0 {
			return
		}
	}
}
