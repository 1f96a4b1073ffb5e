package hostcopy

import "github.com/tensormem/tensormem/internal/plan"

// tiling walks a plan in tiles: boxes of elements that fit a scratch buffer, where they lie in row-major order.
type tiling struct {
	whole  plan.Plan
	tile   plan.Plan // the current one, which is not in normal form
	extent [plan.MaxRank]int
	first  [plan.MaxRank]int
}

// start moves to the first tile of p. Tiles have at most limit elements, and are long in the directions in which
// either side is dense.
func (t *tiling) start(p *plan.Plan, limit int) {
	const side = 32
	t.whole, t.tile = *p, *p
	for k := range p.Rank {
		t.extent[k] = 1
	}
	near := nearestInSource(p.Axes[:p.Rank])
	t.extent[near] = min(p.Axes[near].Len, side)
	n := t.extent[near]
	for k := p.Rank - 1; k >= 0; k-- {
		n /= t.extent[k]
		if t.extent[k] = limit / n; t.extent[k] > side {
			t.extent[k] &^= side - 1
		}
		t.extent[k] = min(t.extent[k], p.Axes[k].Len)
		t.tile.Axes[k].Len = t.extent[k]
		n *= t.extent[k]
	}
}

// next moves to the next tile, and reports whether there was one.
func (t *tiling) next() bool {
	for k := t.whole.Rank - 1; k >= 0; k-- {
		a := t.whole.Axes[k]
		step := t.extent[k]
		if t.first[k]+step >= a.Len {
			step = -t.first[k]
		}
		t.first[k] += step
		t.tile.Dst += step * a.Dst
		t.tile.Src += step * a.Src
		t.tile.Axes[k].Len = min(t.extent[k], a.Len-t.first[k])
		if step > 0 {
			return true
		}
	}
	return false
}

// inward sets p to the plan that copies the tile from the source to a scratch buffer.
func (t *tiling) inward(p *plan.Plan) {
	*p = t.tile
	packDst(p)
	p.Normalize()
}

// outward sets p to the plan that copies the tile from a scratch buffer to the destination.
func (t *tiling) outward(p *plan.Plan) {
	*p = t.tile
	p.Swap()
	packDst(p)
	p.Swap()
	p.Normalize()
}

func packDst(p *plan.Plan) {
	p.Dst = 0
	for k, n := p.Rank-1, 1; k >= 0; k-- {
		p.Axes[k].Dst = n
		n *= p.Axes[k].Len
	}
}

// denseRows reports whether p's innermost loop is dense on both sides.
func denseRows(p *plan.Plan) bool { return p.Axes[p.Rank-1].Dst == 1 && p.Axes[p.Rank-1].Src == 1 }
