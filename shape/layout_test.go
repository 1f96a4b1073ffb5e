package shape_test

import (
	"errors"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tensormem/tensormem/internal/testing/model"
	"github.com/tensormem/tensormem/internal/testing/model/property"
	"github.com/tensormem/tensormem/shape"
)

func TestDerivationsMatchTheModel(t *testing.T) { property.Check(t, 1500, model.CheckLayouts) }

func TestOverflowMatchesExactArithmetic(t *testing.T) { property.Check(t, 5000, model.CheckOverflow) }

func TestStridedRefuses(t *testing.T) {
	for _, c := range []struct {
		offset        int
		dims, strides []int
		sentinel      error
		text          string
	}{
		{0, []int{5}, []int{1 << 62}, shape.ErrOverflow, "[5] strides [4611686018427387904]"},
		{0, []int{2}, []int{math.MinInt}, shape.ErrOverflow, "-9223372036854775808"},
		{math.MaxInt, nil, nil, shape.ErrOverflow, "offset 9223372036854775807"},
		{1, []int{2, 2}, []int{8, -2}, shape.ErrRange, "reaches position -1"},
		{-1, []int{0}, []int{1}, shape.ErrRange, "offset -1"},
		{0, []int{2, 2}, []int{1}, shape.ErrInvalid, "1 strides for [2,2]"},
		{0, []int{-2}, []int{1}, shape.ErrInvalid, "[-2]"},
	} {
		l, err := shape.Strided(c.offset, c.dims, c.strides)
		assert.ErrorIs(t, err, c.sentinel)
		assert.ErrorContains(t, err, c.text)
		assert.Zero(t, l)
	}
}

func TestErrorsNameTheNumbersAndChangeNothing(t *testing.T) {
	dense := shape.Dense(of(t, 4, 8))
	columns := dense
	require.NoError(t, columns.Slice(1, 2, 5))
	var l shape.Layout
	position := func(index ...int) error { _, err := l.Position(index...); return err }
	for _, c := range []struct {
		on       shape.Layout
		call     func() error
		sentinel error
		text     string
	}{
		{dense, func() error { return l.Slice(1, 4, 9) }, shape.ErrRange, "slice axis 1: [4:9] of length 8"},
		{dense, func() error { return l.Slice(2, 0, 0) }, shape.ErrRange, "slice axis 2: [4,8] has 2 axes"},
		{dense, func() error { return l.Index(0, -1) }, shape.ErrRange, "index axis 0: -1 of length 4"},
		{dense, func() error { return l.Slice(-3, 0, 0) }, shape.ErrRange, "slice axis -3: [4,8] has 2 axes"},
		{dense, func() error { return l.Cut(shape.Index(1), shape.Range(4, 9)) }, shape.ErrRange, "cut [4,8] by [1,4:9]: axis 1 has length 8"},
		{dense, func() error { return l.Cut(shape.Ellipsis(), shape.From(9)) }, shape.ErrRange, "by [...,9:]: axis 1 has length 8"},
		{dense, func() error { return l.Cut(shape.Index(math.MaxInt)) }, shape.ErrRange, "axis 0 has length 4"},
		{dense, func() error { return l.Cut(shape.All(), shape.All(), shape.All()) }, shape.ErrRange, "3 selectors for 2 axes"},
		{dense, func() error { return l.Cut(shape.Ellipsis(), shape.Ellipsis()) }, shape.ErrInvalid, "more than one ellipsis"},
		{dense, func() error { return l.Squeeze(-1) }, shape.ErrMismatch, "squeeze axis -1: its length in [4,8] is 8"},
		{dense, func() error { return l.Unsqueeze(3) }, shape.ErrRange, "unsqueeze axis 3: [4,8] would have 3 axes"},
		{dense, func() error { return l.Step(1, 0) }, shape.ErrInvalid, "step axis 1: the step is 0"},
		{dense, func() error { return l.Permute(1, 1) }, shape.ErrInvalid, "permute [4,8]: [1,1]"},
		{dense, func() error { return l.Permute(0) }, shape.ErrInvalid, "permute [4,8]: [0]"},
		{dense, func() error { return l.Broadcast(8) }, shape.ErrMismatch, "broadcast [4,8] to [8]"},
		{dense, func() error { return l.Broadcast(1<<62, 4, 8) }, shape.ErrOverflow, "[4611686018427387904,4,8]"},
		{dense, func() error { return l.Reshape(5, 7) }, shape.ErrMismatch, "[5,7] has 35 elements, not 32"},
		{columns, func() error { return l.Reshape(-1) }, shape.ErrNeedsCopy, "[4,3] strides [8,1] offset 2 to [12]"},
		{dense, func() error { return l.Window(30, 3) }, shape.ErrRange, "3 elements from offset 30 of 32"},
		{columns, func() error { return l.Window(0, 1) }, shape.ErrNeedsCopy, "[4,3] strides [8,1]"},
		{dense, func() error { return l.SetDense(math.MaxInt, 2) }, shape.ErrOverflow, "2 elements from offset 9223372036854775807"},
		{dense, func() error { return position(4, 0) }, shape.ErrRange, "index [4,0] in [4,8]"},
		{dense, func() error { return position(1) }, shape.ErrInvalid, "index [1] has 1 axes, and [4,8] has 2"},
	} {
		l = c.on
		err := c.call()
		assert.ErrorIs(t, err, c.sentinel)
		assert.ErrorContains(t, err, c.text)
		assert.Equal(t, c.on, l, c.text)
	}
}

func TestLoweringTheRankLeavesNoTrace(t *testing.T) {
	want := shape.Dense(of(t, 4))
	indexed, reset, reshaped := shape.Dense(of(t, 2, 4)), shape.Dense(of(t, 2, 3, 4)), shape.Dense(of(t, 2, 2))
	require.NoError(t, errors.Join(indexed.Index(0, 0), reset.SetDense(0, 4), reshaped.Reshape(4)))
	assert.Equal(t, []shape.Layout{want, want, want}, []shape.Layout{indexed, reset, reshaped})
}

func TestUnsqueezeKeepsALayoutDense(t *testing.T) {
	for axis, dims := range map[int][]int{0: {1, 2, 3}, 1: {2, 1, 3}, -1: {2, 3, 1}} {
		l := shape.Dense(of(t, 2, 3))
		require.NoError(t, l.Unsqueeze(axis))
		assert.Equal(t, shape.Dense(of(t, dims...)), l)
	}
}

func TestNilLayout(t *testing.T) {
	var l *shape.Layout
	_, errPosition := l.Position()
	for _, err := range []error{
		errPosition, l.SetDense(0), l.Cut(), l.Slice(0, 0, 0), l.Index(0, 0), l.Step(0, 1), l.Squeeze(), l.Unsqueeze(0), l.Permute(),
		l.Broadcast(), l.Reshape(), l.Window(0), (*shape.Shape)(nil).UnmarshalText([]byte("[2]")),
	} {
		assert.ErrorIs(t, err, shape.ErrInvalid)
	}
	lo, hi := l.Span()
	n, _ := l.Axis(0)
	assert.Equal(t, []int{0, 1, 0, 0, 1, shape.NoDim}, []int{l.Rank(), l.Len(), l.Offset(), lo, hi, n})
	assert.Empty(t, l.Strides())
	assert.Zero(t, l.Shape())
	assert.True(t, l.IsContiguous() && l.IsDisjoint())
}

func TestSuccessAllocatesNothing(t *testing.T) {
	var err error
	assert.Zero(t, testing.AllocsPerRun(10, func() {
		s, errNew := shape.New(4, 6)
		_, errInfer := shape.Infer(24, 2, -1)
		l, errStrided := shape.Strided(3, []int{2, 2}, []int{8, -2})
		_, errPosition := l.Position(1, 1)
		l = shape.Dense(s)
		err = errors.Join(errNew, errInfer, errStrided, errPosition, l.SetDense(1, 5, 6), l.Window(6, 4, 6), l.Reshape(2, -1, 6),
			l.Slice(2, 1, 5), l.Reshape(4, 2, 2), l.Step(0, -2), l.Permute(2, 0, 1), l.Index(0, 1), l.Broadcast(3, 2, 2),
			l.Cut(shape.Range(1, 2), shape.Ellipsis(), shape.Index(1)), l.Unsqueeze(-1), l.Squeeze(0, -1))
	}))
	assert.NoError(t, err)
}
