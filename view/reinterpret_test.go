package view_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/internal/testing/model"
	"github.com/tensormem/tensormem/shape"
	"github.com/tensormem/tensormem/view"
)

func TestReinterpretNeverRounds(t *testing.T) {
	half := view.Must(view.NewTensor(newArena(t), dtype.F16, 4))
	assert.Equal(t, []int{8}, view.Must(half.Reinterpret(dtype.U8)).Shape().Dims())
	assert.Equal(t, "complex64[2,1]\n[[(0+1i)]\n [(4+5i)]]", view.Must(view.Must(strided(0, []int{2, 2}, []int{4, 1})).Tensor().Reinterpret(dtype.C64)).String())

	refused(t, errOf(view.Must(strided(0, []int{2, 2}, []int{3, 1})).Tensor().Reinterpret(dtype.C64)), view.ErrAlignment, "strides [3,1]", "complex64")
	refused(t, errOf(counting(3).Tensor().Reinterpret(dtype.F64)), view.ErrAlignment, "float32[3]")
	refused(t, errOf(view.Must(half.Step(0, 2)).Reinterpret(dtype.U8)), shape.ErrNeedsCopy, "strides [2]")
	refused(t, errOf(counting().Tensor().Reinterpret(dtype.U8)), shape.ErrNeedsCopy)
	refused(t, errOf(half.Reinterpret(dtype.Invalid)), view.ErrDType, "invalid")
}

func TestPackedElements(t *testing.T) {
	a := newArena(t)
	packed := view.Must(view.UninitTensor(a, dtype.I4, 5))
	copy(view.Must(packed.Bytes()), "\xff\xff\xff")
	require.NoError(t, view.Convert(packed, vector[int8](1, -2, 3, -8, 7)))
	assert.Equal(t, []byte{0xE1, 0x83, 0xF7}, view.Must(packed.ConstBytes()))
	assert.Equal(t, "int4[5] [1 -2 3 -8 7]", view.Must(packed.Clone(a)).String())

	tail, back := view.Must(packed.Slice(0, 2, 5)), counting(3)
	require.NoError(t, view.Convert(back, tail))
	assert.Equal(t, []float32{3, -8, 7}, values(t, back))
	require.NoError(t, tail.Fill(-1))
	refused(t, packed.Fill(8), view.ErrValue, "8", "int4")
	assert.Equal(t, []byte{0xE1, 0xFF, 0x0F}, written(t, packed))

	refused(t, errOf(packed.Slice(0, 1, 5)), view.ErrAlignment, "offset 1")
	refused(t, errOf(packed.Slice(0, 0, 3)), view.ErrAlignment, "[3]")
	refused(t, errOf(packed.Step(0, 2)), view.ErrAlignment)
	refused(t, errOf(packed.Broadcast(2, 5)), view.ErrAlignment)
	refused(t, errOf(packed.Reinterpret(dtype.U8)), view.ErrAlignment)
	refused(t, errOf(view.As[int8](packed)), view.ErrDType, "int4")
	refused(t, errOf(view.Pad(packed, view.PadZero, 6)), view.ErrDType, "int4")
	refused(t, view.Convert(packed, view.Must(view.Pad(back, view.PadZero, 5))), view.ErrDType, "int4")
}

// A conversion may have any layout on its other side, so the halves of one byte can come from far apart.
func TestPackedConversionsOfAnyLayout(t *testing.T) {
	a := newArena(t)
	for _, dims := range [][]int{{3, 3}, {2, 3}, {3, 2}, {301, 437}} {
		noise := model.Noise(1, model.Count(dims))
		for k := range noise {
			noise[k] &= 15
		}
		src := view.Must(view.Must(view.Must(view.Of(noise, dims[1], dims[0])).Permute(1, 0)).Step(1, -1))
		packed := view.Must(view.NewTensor(a, dtype.U4, dims...))
		require.NoError(t, view.Convert(packed, src))
		want := make([]byte, packed.Size())
		for k, x := range values(t, src) {
			want[k/2] |= x << (k % 2 * 4)
		}
		require.NoError(t, model.SameBytes(written(t, packed), want), "%v", dims)

		before := written(t, src)
		clear(noise)
		require.NoError(t, view.Convert(src, packed))
		require.NoError(t, model.SameBytes(written(t, src), before), "%v", dims)
	}
}
