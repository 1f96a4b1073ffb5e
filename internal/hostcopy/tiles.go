package hostcopy

import "github.com/tensormem/tensormem/internal/plan"

// tiling walks a task in tiles: boxes of elements that fit a scratch buffer, where they lie in row-major order.
type tiling struct {
	whole  plan.Task
	tile   plan.Task // the current one, which is not in normal form
	extent [plan.MaxRank]int
	first  [plan.MaxRank]int
}

// start moves to the first tile of a task. Tiles have at most limit elements, and are long in the directions in which
// either side is dense.
func (t *tiling) start(task *plan.Task, limit int) {
	const side = 32
	t.whole = *task
	p := &task.Plan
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
		n *= t.extent[k]
	}
	t.cutTile()
}

func (t *tiling) cutTile() {
	t.tile = t.whole
	for k, a := range t.whole.Plan.Axes[:t.whole.Plan.Rank] {
		t.tile.Narrow(k, t.first[k], min(t.first[k]+t.extent[k], a.Len))
	}
}

// next moves to the next tile, and reports whether there was one.
func (t *tiling) next() bool {
	for k := t.whole.Plan.Rank - 1; k >= 0; k-- {
		if t.first[k] += t.extent[k]; t.first[k] < t.whole.Plan.Axes[k].Len {
			t.cutTile()
			return true
		}
		t.first[k] = 0
	}
	return false
}

// inward sets q to the task that moves the tile from the source to a scratch buffer.
func (t *tiling) inward(q *plan.Task) {
	*q = plan.Task{Plan: t.tile.Plan, PickAxis: t.tile.PickAxis, SrcIndex: t.tile.SrcIndex}
	packDst(&q.Plan)
	q.Normalize()
}

// outward sets q to the task that moves the tile from a scratch buffer to the destination.
func (t *tiling) outward(q *plan.Task) {
	*q = plan.Task{Plan: t.tile.Plan, PickAxis: t.tile.PickAxis, DstIndex: t.tile.DstIndex}
	q.Plan.Swap()
	packDst(&q.Plan)
	q.Plan.Swap()
	q.Normalize()
}

// tileLen returns the most elements in a tile of t.
func tileLen(t *plan.Task) int {
	size := max(unpackedSize(t.To), unpackedSize(t.From))
	if t.Scale != nil {
		size = max(size, 4)
	}
	return scratchSize / size
}

// oneRun reports whether t is dense on both sides.
func oneRun(t *plan.Task) bool { return t.Plan.IsRun() && !t.Picks() }

func packDst(p *plan.Plan) {
	p.Dst = 0
	for k, n := p.Rank-1, 1; k >= 0; k-- {
		p.Axes[k].Dst = n
		n *= p.Axes[k].Len
	}
}

// denseRows reports whether p's innermost loop is dense on both sides.
func denseRows(p *plan.Plan) bool { return p.Axes[p.Rank-1].Dst == 1 && p.Axes[p.Rank-1].Src == 1 }
