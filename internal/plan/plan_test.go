package plan_test

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/tensormem/tensormem/internal/plan"
	"github.com/tensormem/tensormem/internal/testing/model"
	"github.com/tensormem/tensormem/shape"
	"github.com/stretchr/testify/require"
)

// pair is one element's or byte's position on each side.
type pair struct{ dst, src int }

// pairs lists what p copies, in the order of its loops, without using Plan.Each.
func pairs(p *plan.Plan) []pair {
	dst, src := model.Layout{Offset: p.Dst}, model.Layout{Offset: p.Src}
	for _, a := range p.Axes[:p.Rank] {
		dst.Dims, dst.Strides = append(dst.Dims, a.Len), append(dst.Strides, a.Dst)
		src.Dims, src.Strides = dst.Dims, append(src.Strides, a.Src)
	}
	var list []pair
	from := src.List().At
	for k, to := range dst.List().At {
		list = append(list, pair{to, from[k]})
	}
	return list
}

func requireSame(t *testing.T, want, got []pair, p *plan.Plan) {
	t.Helper()
	order := func(a, b pair) int { return cmp.Or(a.dst-b.dst, a.src-b.src) }
	require.True(t, slices.Equal(slices.SortedFunc(slices.Values(want), order), slices.SortedFunc(slices.Values(got), order)), "%+v", p)
}

func requireNormal(t *testing.T, p *plan.Plan) {
	t.Helper()
	again := *p
	again.Normalize()
	require.Equal(t, p.Axes[:p.Rank], again.Axes[:again.Rank])
	for k, a := range p.Axes[:p.Rank] {
		require.True(t, a.Dst > 0 && (a.Len > 1 || p.Rank == 1 && p.IsRun()), "%+v", p)
		if k > 0 {
			outer := p.Axes[k-1]
			require.True(t, outer.Dst > a.Dst && (outer.Dst != a.Len*a.Dst || outer.Src != a.Len*a.Src), "%+v", p)
		}
	}
}

func layoutOf(t *testing.T, drawn model.Layout) shape.Layout {
	l, err := shape.Strided(drawn.Offset, drawn.Dims, drawn.Strides)
	require.NoError(t, err)
	return l
}

// eachPlan calls check with seeded normal plans, which it has compared with their layouts.
func eachPlan(t *testing.T, check func(rng *rand.Rand, p *plan.Plan)) {
	rng := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		dims := make([]int, rng.IntN(5))
		for k := range dims {
			dims[k] = 1 + rng.IntN(4)
		}
		dst, src := layoutOf(t, model.Destination(rng.IntN, dims)), layoutOf(t, model.Source(rng.IntN, dims))
		raw := plan.Plan{Rank: len(dims), Dst: dst.Offset(), Src: src.Offset()}
		for k, n := range dims {
			raw.Axes[k] = plan.Axis{Len: n, Dst: dst.Strides()[k], Src: src.Strides()[k]}
		}
		var p plan.Plan
		p.Make(&dst, &src)
		requireSame(t, pairs(&raw), pairs(&p), &raw)
		check(rng, &p)
	}
}

func of(axes ...plan.Axis) *plan.Plan {
	p := new(plan.Plan)
	p.Rank = copy(p.Axes[:], axes)
	return p
}

func axis(n, dst, src int) plan.Axis { return plan.Axis{Len: n, Dst: dst, Src: src} }

func TestMakeGivesTheNormalForm(t *testing.T) {
	eachPlan(t, func(_ *rand.Rand, p *plan.Plan) {
		requireNormal(t, p)
		var visited []pair
		p.Each(p.Rank, func(dst, src int) bool {
			visited = append(visited, pair{dst, src})
			return true
		})
		require.Equal(t, pairs(p), visited)
		require.Len(t, visited, p.Len())

		bySource := func(a, b pair) int { return a.src - b.src }
		lo, hi := (&plan.Task{Plan: *p}).SourceSpan()
		require.Equal(t, []int{slices.MinFunc(visited, bySource).src, slices.MaxFunc(visited, bySource).src + 1}, []int{lo, hi})

		p.OrderBySource()
		requireSame(t, visited, pairs(p), p)
		require.False(t, slices.ContainsFunc(p.Axes[:p.Rank], func(a plan.Axis) bool { return a.Src < 0 }))
		repeats := func(a plan.Axis) bool { return a.Src == 0 }
		require.LessOrEqual(t, slices.IndexFunc(p.Axes[:p.Rank], repeats), 0, "a repeating axis goes outermost")
	})
}

func TestBoxesCoverThePlanWithinTheEnginesRules(t *testing.T) {
	eachPlan(t, func(rng *rand.Rand, p *plan.Plan) {
		size, limits := 1<<rng.IntN(3), plan.Limits{MaxPitch: []int{16, 1 << 30}[rng.IntN(2)], Planes: rng.IntN(4) > 0}
		var b plan.Boxes
		p.Boxes(&b, size, limits)
		for _, side := range [][2]int{{b.Rows.Dst, b.Planes.Dst}, {b.Rows.Src, b.Planes.Src}} {
			pitch, plane := side[0], side[1]
			require.True(t, b.Rows.Len == 1 || b.Width <= pitch && pitch <= limits.MaxPitch, "%+v", b)
			require.True(t, b.Planes.Len == 1 || limits.Planes && b.Rows.Len > 1 && plane%pitch == 0 && plane >= pitch*b.Rows.Len, "%+v", b)
		}
		var want []pair
		for _, at := range pairs(p) {
			for k := range size {
				want = append(want, pair{at.dst*size + k, at.src*size + k})
			}
		}
		all := of(append(slices.Clone(b.Loops.Axes[:b.Loops.Rank]), b.Planes, b.Rows, axis(b.Width, 1, 1))...)
		all.Dst, all.Src = b.Loops.Dst, b.Loops.Src
		requireSame(t, want, pairs(all), p)
		require.Len(t, want, b.Calls()*b.Planes.Len*b.Rows.Len*b.Width)
	})
}

func TestBoxesAreTheFewest(t *testing.T) {
	run, full := axis(5, 1, 1), plan.Limits{MaxPitch: 1 << 30, Planes: true}
	for name, c := range map[string]struct {
		plan   *plan.Plan
		limits plan.Limits
		want   [4]int // width, rows, planes, calls
	}{
		"a run":                {of(run), full, [4]int{20, 1, 1, 1}},
		"a column":             {of(axis(7, 1, 3)), full, [4]int{4, 7, 1, 1}},
		"rows":                 {of(axis(4, 8, 5), run), full, [4]int{20, 4, 1, 1}},
		"planes":               {of(axis(3, 48, 20), axis(4, 8, 5), run), full, [4]int{20, 4, 3, 1}},
		"no planes":            {of(axis(3, 48, 20), axis(4, 8, 5), run), plan.Limits{MaxPitch: 1 << 30}, [4]int{20, 4, 1, 3}},
		"the longer of two":    {of(axis(9, 33, 20), axis(4, 8, 5), run), full, [4]int{20, 9, 1, 4}},
		"the largest pitch":    {of(axis(4, 8, 5), run), plan.Limits{MaxPitch: 32}, [4]int{20, 4, 1, 1}},
		"too large a pitch":    {of(axis(4, 8, 5), run), plan.Limits{MaxPitch: 31}, [4]int{20, 1, 1, 4}},
		"overlapping rows":     {of(axis(4, 5, 4), run), full, [4]int{20, 1, 1, 4}},
		"repeated rows":        {of(axis(4, 5, 0), run), full, [4]int{20, 1, 1, 4}},
		"a reversal":           {of(axis(6, 1, -1)), full, [4]int{4, 1, 1, 6}},
		"a transposition":      {of(axis(3, 7, 1), axis(7, 1, 3)), full, [4]int{4, 7, 1, 3}},
		"planes around a loop": {of(axis(3, 160, 100), axis(2, 40, -20), axis(4, 8, 5), run), full, [4]int{20, 4, 3, 2}},
	} {
		var b plan.Boxes
		c.plan.Boxes(&b, 4, c.limits)
		require.Equal(t, c.want, [4]int{b.Width, b.Rows.Len, b.Planes.Len, b.Calls()}, name)
	}
}

func TestChunksAreBoundedAndInOrder(t *testing.T) {
	eachPlan(t, func(rng *rand.Rand, p *plan.Plan) {
		if rng.IntN(2) == 0 {
			p.OrderBySource()
		}
		limit := 1 + rng.IntN(p.Len()+2)
		var piece plan.Task
		var got []pair
		c, largest := p.Chunks(limit), 0
		for i := range c.Count() {
			(&plan.Task{Plan: *p}).Piece(&c, i, &piece)
			got, largest = append(got, pairs(&piece.Plan)...), max(largest, piece.Plan.Len())
		}
		require.Equal(t, pairs(p), got)
		require.Equal(t, largest, c.Largest())
		require.LessOrEqual(t, largest, limit)
		require.Greater(t, 2*largest, min(limit, p.Len()), "the pieces are needlessly small")
	})
}
