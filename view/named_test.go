package view_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/shape"
	"github.com/tensormem/tensormem/view"
)

type (
	tokenID int32
	half    uint16
)

func TestNamedTypesAreShared(t *testing.T) {
	tokens := []tokenID{5, 6, 7}
	v := view.Must(view.Of(tokens, 3))
	v.Set(9, 1)
	assert.Equal(t, []tokenID{5, 9, 7}, tokens)
	assert.Equal(t, "int32[3] [5 9 7]", v.String())

	wide := view.Must(view.New[int64](newArena(t), 3))
	require.NoError(t, view.Convert(wide, v))
	assert.Equal(t, []int64{5, 9, 7}, values(t, wide))
	require.NoError(t, view.Must(view.As[tokenID](v.Tensor())).Fill(2))
	assert.Equal(t, []int32{2, 2, 2}, values(t, view.Must(view.As[int32](v.Tensor()))))
	assert.Zero(t, testing.AllocsPerRun(10, func() { view.Must(view.Of(tokens, 3)) }))
}

func TestOfDType(t *testing.T) {
	halves := []half{0x3C00, 0xC000}
	v := view.Must(view.OfDType(halves, dtype.F16, -1))
	assert.Equal(t, "float16[2] [1 -2]", v.String())
	require.NoError(t, v.Fill(0.5))
	assert.Equal(t, []half{0x3800, 0x3800}, halves)
	refused(t, errOf(view.OfDType(halves, dtype.F32, 1)), view.ErrDType, "view_test.half has 16 bits, and float32 has 32")
	refused(t, errOf(view.OfDType(halves, dtype.F16, 3)), shape.ErrMismatch, "[3]")
	assert.Zero(t, testing.AllocsPerRun(10, func() { view.Must(view.OfDType(halves, dtype.BF16, 2)) }))
}
