package plan_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/internal/plan"
)

// Package hostcopy runs tasks with index lists and scales, whole and in pieces, against exact arithmetic.

func TestSplitGoesThroughADenseBuffer(t *testing.T) {
	eachPlan(t, func(rng *rand.Rand, p *plan.Plan) {
		whole := plan.Task{Plan: *p, To: dtype.F16, From: dtype.F32}
		if rng.IntN(2) == 0 {
			whole.OrderBySource()
		}
		var in, out plan.Task
		convertFirst := rng.IntN(2) == 0
		whole.Split(&in, &out, convertFirst)
		requireNormal(t, &in.Plan)
		requireNormal(t, &out.Plan)
		require.Equal(t, []bool{convertFirst, !convertFirst}, []bool{in.Converts(), out.Converts()})
		require.Equal(t, in.To, out.From)

		distinct := 1
		for _, a := range p.Axes[:p.Rank] {
			if a.Src != 0 {
				distinct *= a.Len
			}
		}
		require.Equal(t, distinct, in.Plan.Len(), "a broadcast is in the buffer once")
		buffer := make([]int, distinct)
		for _, at := range pairs(&in.Plan) {
			buffer[at.dst] = at.src
		}
		var got []pair
		for _, at := range pairs(&out.Plan) {
			got = append(got, pair{at.dst, buffer[at.src]})
		}
		requireSame(t, pairs(p), got, p)
	})
}

func TestNeighbouringIndicesMerge(t *testing.T) {
	task := plan.Task{Plan: *of(axis(6, 4, 4), axis(4, 1, 1)), DstIndex: []int{7, 8, 9, 0, 1, 2}, SrcIndex: []int{1, 2, 2, 3, 4, 5}}
	assert.Equal(t, []int{3, 2}, []int{task.CountRuns(9), task.CountRuns(2)})
	var run plan.Task
	var got [][3]int
	for k := 0; task.NextRun(&k, &run); {
		require.True(t, run.Plan.IsRun() && !run.Picks())
		got = append(got, [3]int{run.Plan.Dst, run.Plan.Src, run.Plan.Len()})
	}
	assert.Equal(t, [][3]int{{28, 4, 8}, {36, 8, 4}, {0, 12, 12}}, got)

	lo, hi := task.SourceSpan()
	assert.Equal(t, []int{4, 24}, []int{lo, hi})
	task.Narrow(0, 3, 6)
	task.Normalize()
	assert.True(t, task.Plan.IsRun() && !task.Picks(), "one run needs no list")
}

func TestHalve(t *testing.T) {
	rows := of(axis(3, 8, -4), axis(4, 1, 1))
	rows.Dst, rows.Src = 2, 8
	for _, p := range []*plan.Plan{of(axis(6, 1, 1)), rows, of(axis(3, 6, 2), axis(2, 1, 1))} {
		var want []pair
		for _, at := range pairs(p) {
			want = append(want, pair{at.dst / 2, at.src / 2})
		}
		task := plan.Task{Plan: *p}
		require.True(t, task.Halve())
		requireNormal(t, &task.Plan)
		require.Equal(t, slices.Compact(want), pairs(&task.Plan))
	}
	for _, p := range []*plan.Plan{of(axis(5, 1, 1)), of(axis(4, 1, 2)), of(axis(3, 4, 3), axis(2, 1, 1))} {
		task := plan.Task{Plan: *p}
		require.False(t, task.Halve())
		require.Equal(t, *p, task.Plan)
	}
	odd := of(axis(5, 1, 1))
	odd.Halve()
	require.Equal(t, 3, odd.Len(), "a plan takes the whole last byte")
}
