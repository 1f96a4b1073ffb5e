package shape_test

import (
	"encoding/json"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tensormem/tensormem/shape"
)

func of(t *testing.T, dims ...int) shape.Shape {
	t.Helper()
	s, err := shape.New(dims...)
	require.NoError(t, err)
	return s
}

func TestZeroValuesAreScalars(t *testing.T) {
	var s shape.Shape
	assert.Equal(t, of(t), s)
	assert.Equal(t, 1, s.Len())
	assert.Equal(t, [][]int{{}}, slices.Collect(s.Indices()))

	var l shape.Layout
	assert.Equal(t, shape.Dense(s), l)
	assert.Equal(t, "[] strides [] offset 0", l.String())
}

func TestShape(t *testing.T) {
	dims := []int{2, 3, 4}
	s := of(t, dims...)
	dims[0], s.Dims()[1] = 9, 9
	assert.Equal(t, []int{2, 3, 4}, s.Dims(), "a shape shares no slice")
	assert.Equal(t, []int{3, 24}, []int{s.Rank(), s.Len()})
	assert.Equal(t, []int{2, 4, 2, 4}, []int{s.Dim(0), s.Dim(2), s.Dim(-3), s.Dim(-1)})
	assert.Equal(t, 1<<shape.MaxRank, of(t, slices.Repeat([]int{2}, shape.MaxRank)...).Len())
	assert.Equal(t, math.MaxInt, of(t, math.MaxInt).Len())
	assert.Zero(t, of(t, 1, 8, 0, 128).Len())
}

func TestAxisThatDoesNotExist(t *testing.T) {
	s := of(t, 2, 3, 4)
	l := shape.Dense(s)
	for _, axis := range []int{3, -4, shape.MaxRank, math.MaxInt, math.MinInt} {
		n, _ := l.Axis(axis)
		assert.Equal(t, []int{shape.NoDim, shape.NoDim}, []int{s.Dim(axis), n})
		assert.ErrorIs(t, l.Reshape(s.Dim(axis), 4), shape.ErrInvalid, "it must not pass for a length to infer")
	}
	n, stride := l.Axis(-2)
	assert.Equal(t, []int{3, 4}, []int{n, stride})
}

func TestNewRefuses(t *testing.T) {
	for _, c := range []struct {
		dims     []int
		sentinel error
		text     string
	}{
		{[]int{1 << 32, 1 << 32}, shape.ErrOverflow, "[4294967296,4294967296]"},
		{[]int{1 << 32, 0, 1 << 31}, shape.ErrOverflow, "[4294967296,0,2147483648]"},
		{[]int{-2, -3}, shape.ErrInvalid, "[-2,-3]"},
		{[]int{0, -1}, shape.ErrInvalid, "[0,-1]"},
		{make([]int, 13), shape.ErrInvalid, "rank 13 exceeds 12"},
	} {
		s, err := shape.New(c.dims...)
		assert.ErrorIs(t, err, c.sentinel)
		assert.ErrorContains(t, err, c.text)
		assert.Zero(t, s)
	}
}

func TestInfer(t *testing.T) {
	for _, c := range []struct {
		n        int
		dims     []int
		sentinel error
		text     string
	}{
		{24, []int{2, -1, 4}, nil, "[2,3,4]"},
		{0, []int{-1, 4}, nil, "[0,4]"},
		{1, nil, nil, "[]"},
		{24, []int{5, -1}, shape.ErrMismatch, "[5,-1] gives 24"},
		{0, []int{0, -1}, shape.ErrMismatch, "[0,-1] gives 0"},
		{-4, []int{-1}, shape.ErrMismatch, "gives -4"},
		{24, []int{5, 5}, shape.ErrMismatch, "[5,5] has 25 elements, not 24"},
		{24, []int{-1, -1}, shape.ErrInvalid, "[-1,-1]"},
		{24, []int{-1, -2}, shape.ErrInvalid, "[-1,-2]"},
		{24, []int{-1, 1 << 32, 1 << 32}, shape.ErrOverflow, "[-1,4294967296,4294967296]"},
		{1, append(slices.Repeat([]int{1}, 12), -1), shape.ErrInvalid, "rank 13"},
	} {
		s, err := shape.Infer(c.n, c.dims...)
		if assert.ErrorIs(t, err, c.sentinel); c.sentinel == nil {
			assert.Equal(t, c.text, s.String())
		} else {
			assert.ErrorContains(t, err, c.text)
		}
	}
}

func TestIndices(t *testing.T) {
	assert.Empty(t, slices.Collect(of(t, 2, 0).Indices()))
	indices := of(t, 2, 2).Indices()
	for range 2 {
		var got []int
		for index := range indices {
			if got = append(got, index...); len(got) == 6 {
				break
			}
		}
		assert.Equal(t, []int{0, 0, 0, 1, 1, 0}, got)
	}
}

func TestParse(t *testing.T) {
	for text, want := range map[string]string{
		"[2,3]": "[2,3]", " [2, 3] ": "[2,3]", "[2  3]": "[2,3]", "2\t3": "[2,3]", "2x3": "[2,3]", "2 x 3": "[2,3]",
		"(3,)": "[3]", "7": "[7]", "[]": "[]", "( )": "[]",
	} {
		s, err := shape.Parse(text)
		assert.NoError(t, err)
		assert.Equal(t, want, s.String())
	}
	for _, text := range []string{"", " ", "[2,3)", "(,)", "2,,3", "2x", "2x3,", "2 3,4", "[-1]", "1.5", "1,1,1,1,1,1,1,1,1,1,1,1,1"} {
		_, err := shape.Parse(text)
		assert.ErrorIs(t, err, shape.ErrInvalid, "%q", text)
	}
	for _, text := range []string{"9223372036854775808", "4294967296x4294967296"} {
		_, err := shape.Parse(text)
		assert.ErrorIs(t, err, shape.ErrOverflow, "%q", text)
	}
}

func TestJSON(t *testing.T) {
	text, err := json.Marshal(of(t, 2, 3))
	require.NoError(t, err)
	assert.Equal(t, `"[2,3]"`, string(text))
	var s shape.Shape
	require.NoError(t, json.Unmarshal(text, &s))
	assert.ErrorIs(t, json.Unmarshal([]byte(`"[4,-1]"`), &s), shape.ErrInvalid)
	assert.Equal(t, of(t, 2, 3), s)
}
