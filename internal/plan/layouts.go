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

// Halve turns a normal plan between two views of a 4-bit type into one over the bytes that hold them.
func (p *Plan) Halve() {
	p.halve()
	p.Normalize()
}

func (p *Plan) halve() {
	p.Dst, p.Src = p.Dst/2, p.Src/2
	for k := range p.Axes[:p.Rank-1] {
		p.Axes[k].Dst /= 2
		p.Axes[k].Src /= 2
	}
	run := &p.Axes[p.Rank-1]
	run.Len = (run.Len + 1) / 2
}

// Chunks cuts a plan into pieces of bounded size, in the order of its loops. [Task.Piece] gives them.
type Chunks struct {
	whole       *Plan
	axis, width int // a piece is up to width steps of this axis, and all of the axes inside it
	count       int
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
