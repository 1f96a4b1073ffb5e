package plan

import "github.com/tensormem/tensormem/shape"

// Make sets p to the normal form of a copy between two layouts of one shape, which is not empty.
func (p *Plan) Make(dst, src *shape.Layout) {
	p.Rank, p.Dst, p.Src = dst.Rank(), dst.Offset(), src.Offset()
	for k := range p.Rank {
		a := &p.Axes[k]
		a.Len, a.Dst = dst.Axis(k)
		_, a.Src = src.Axis(k)
	}
	p.Normalize()
}

// IsRun reports whether a plan in normal form is one linear copy.
func (p *Plan) IsRun() bool { return p.Rank == 1 && p.Axes[0].Dst == 1 && p.Axes[0].Src == 1 }

// Halve turns a normal plan between two views of a 4-bit type into one over bytes.
func (p *Plan) Halve() {
	p.Dst, p.Src = p.Dst/2, p.Src/2
	for k := range p.Axes[:p.Rank-1] {
		p.Axes[k].Dst /= 2
		p.Axes[k].Src /= 2
	}
	run := &p.Axes[p.Rank-1]
	run.Len = (run.Len + 1) / 2
	p.Normalize()
}

// Split cuts p in two at a dense buffer that holds the elements in the order of p's loops: in copies p's source to it,
// and out copies it to p's destination. Both are in normal form.
func (p *Plan) Split(in, out *Plan) {
	*in, *out = *p, *p
	in.Dst, out.Src = 0, 0
	for k, stride := p.Rank-1, 1; k >= 0; k-- {
		in.Axes[k].Dst, out.Axes[k].Src = stride, stride
		stride *= p.Axes[k].Len
	}
	in.Normalize()
	out.Normalize()
}

// Chunks walks a plan in pieces of bounded size, in the order of its loops.
type Chunks struct {
	whole       *Plan
	axis, width int // a piece is up to width steps of this axis, and all of the axes inside it
	next, count int
}

// Chunks returns p in pieces of at most limit elements. If limit is even, so is each cut of the innermost axis.
func (p *Plan) Chunks(limit int) Chunks {
	axis, inner := p.Rank-1, 1
	for axis > 0 && p.Axes[axis].Len <= limit/inner {
		inner *= p.Axes[axis].Len
		axis--
	}
	c := Chunks{whole: p, axis: axis, width: min(limit/inner, p.Axes[axis].Len)}
	c.count = c.cuts()
	for _, a := range p.Axes[:axis] {
		c.count *= a.Len
	}
	return c
}

func (c *Chunks) cuts() int { return (c.whole.Axes[c.axis].Len-1)/c.width + 1 }

// Count is the number of pieces.
func (c *Chunks) Count() int { return c.count }

// Largest is the number of elements in the largest piece.
func (c *Chunks) Largest() int {
	n := c.width
	for _, a := range c.whole.Axes[c.axis+1 : c.whole.Rank] {
		n *= a.Len
	}
	return n
}

// Next sets piece to the next one, and reports false when there is none. Its axes keep the order that they have in the
// whole, and some may have length 1.
func (c *Chunks) Next(piece *Plan) bool {
	if c.next == c.count {
		return false
	}
	p, cuts := c.whole, c.cuts()
	first, outer := c.next%cuts*c.width, c.next/cuts
	c.next++
	piece.Rank = copy(piece.Axes[:], p.Axes[c.axis:p.Rank])
	cut := &piece.Axes[0]
	cut.Len = min(c.width, cut.Len-first)
	piece.Dst, piece.Src = p.Dst+first*cut.Dst, p.Src+first*cut.Src
	for k := c.axis - 1; k >= 0; k-- {
		a := p.Axes[k]
		piece.Dst, piece.Src = piece.Dst+outer%a.Len*a.Dst, piece.Src+outer%a.Len*a.Src
		outer /= a.Len
	}
	return true
}
