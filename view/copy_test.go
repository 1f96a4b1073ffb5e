package view_test

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/shape"
	"github.com/tensormem/tensormem/view"
)

func strided(offset int, dims, strides []int) (view.View[float32], error) {
	return view.Strided(view.Must(counting(12).Data()), offset, dims, strides)
}

func TestCopyReadsAnyLayout(t *testing.T) {
	for name, c := range map[string]struct {
		src  view.View[float32]
		want []float32
	}{
		"columns":         {view.Must(counting(4, 5).Slice(1, 2, 4)), []float32{2, 3, 7, 8, 12, 13, 17, 18}},
		"transposed":      {view.Must(counting(2, 3).Permute(1, 0)), []float32{0, 3, 1, 4, 2, 5}},
		"negative stride": {view.Must(strided(3, []int{2, 2}, []int{8, -2})), []float32{3, 1, 11, 9}},
		"broadcast":       {view.Must(vector[float32](1, 2, 3).Broadcast(4, 3)), slices.Repeat([]float32{1, 2, 3}, 4)},
		"reversed rows":   {view.Must(counting(2, 3).Step(0, -1)), []float32{3, 4, 5, 0, 1, 2}},
		"one element":     {view.Must(strided(5, []int{3, 3}, []int{0, 0})), slices.Repeat([]float32{5}, 9)},
		"sliding":         {view.Must(strided(0, []int{2, 2}, []int{1, 1})), []float32{0, 1, 1, 2}},
	} {
		got := make([]float32, c.src.Len())
		require.NoError(t, view.Copy(view.Must(view.Of(got, c.src.Shape().Dims()...)), c.src))
		assert.Equal(t, c.want, got, name)
		assert.False(t, c.src.IsContiguous(), name)
	}
	refused(t, errOf(strided(1, []int{2, 2}, []int{8, -2})), shape.ErrRange, "position -1")
}

func TestCopyLeavesGapsAlone(t *testing.T) {
	whole := counting(4, 5)
	require.NoError(t, view.Copy(view.Must(whole.Slice(1, 2, 4)), view.Must(view.Of(make([]float32, 8), 4, 2))))
	assert.Equal(t, []float32{0, 1, 0, 0, 4, 5, 6, 0, 0, 9, 10, 11, 0, 0, 14, 15, 16, 0, 0, 19}, values(t, whole))
}

func TestOverlappingCopiesReadFirst(t *testing.T) {
	v := counting(5)
	require.NoError(t, view.Copy(view.Must(v.Slice(0, 1, 5)), view.Must(v.Slice(0, 0, 4))))
	assert.Equal(t, []float32{0, 0, 1, 2, 3}, values(t, v))
	square := counting(2, 2)
	require.NoError(t, view.Copy(square, view.Must(square.Permute(1, 0))))
	assert.Equal(t, []float32{0, 2, 1, 3}, values(t, square))

	wide := vector[int16](0x0201, 0x0403, 0, 0)
	require.NoError(t, view.Convert(wide, view.Must(view.Must(wide.Tensor().Reinterpret(dtype.U8)).Window(0, 4))))
	assert.Equal(t, []int16{1, 2, 3, 4}, values(t, wide))
}

func TestRefusedCopiesWriteNothing(t *testing.T) {
	dst := vector[int8](7, 7, 7)
	refused(t, view.Copy(dst, vector[int8](1, 2)), shape.ErrMismatch, "[3]", "[2]")
	refused(t, view.Copy(dst, view.Must(vector[int8](1, 2, 3).Reshape(1, 3))), shape.ErrMismatch, "[1,3]")
	refused(t, view.Copy(dst, vector[uint8](1, 2, 3)), view.ErrDType, "int8", "uint8")
	refused(t, view.Convert(dst, vector[complex64](1, 2, 3)), view.ErrDType, "complex64")
	refused(t, view.Convert(dst, vector(1, 2, 127.5)), view.ErrValue, "127.5", "int8")
	refused(t, view.Convert(dst, vector(1, 2, math.NaN())), view.ErrValue, "NaN")
	refused(t, view.Convert(dst, vector[int64](1, 2, -129)), view.ErrValue, "-129")
	assert.Equal(t, []int8{7, 7, 7}, values(t, dst))

	for n, stride := range map[int]int{3: 0, 2: 1} {
		tangled := view.Must(strided(0, []int{n, n}, []int{stride, stride}))
		before := values(t, tangled)
		refused(t, view.Copy(tangled, counting(n, n)), view.ErrOverlap, tangled.Tensor().Layout().String())
		refused(t, tangled.Fill(9), view.ErrOverlap)
		assert.Equal(t, before, values(t, tangled))
	}
}

// narrowed returns the codes that float32 values have in another dtype.
func narrowed[Code uint8 | uint16](t *testing.T, dt dtype.DType, from ...float32) []Code {
	codes := make([]Code, len(from))
	require.NoError(t, view.Convert(view.Must(vector(codes...).Tensor().Reinterpret(dt)), vector(from...)))
	return codes
}

func TestConvertToSmallFloats(t *testing.T) {
	assert.Equal(t, []uint16{1, 0, 1, 0x7BFF, 0x7C00, 0x8000},
		narrowed[uint16](t, dtype.F16, 0x1p-24, 0x1p-25, 0x1.8p-25, 65519, 65520, math.Float32frombits(1<<31)))
	assert.Equal(t, []uint8{0x7E, 0xFE}, narrowed[uint8](t, dtype.F8E4M3, 465, -10000))
	assert.Equal(t, []uint8{0x7B}, narrowed[uint8](t, dtype.F8E5M2, 61440))

	nan := math.Float32frombits(0x7F800001)
	assert.Greater(t, narrowed[uint16](t, dtype.F16, nan)[0], uint16(0x7C00))
	assert.Greater(t, narrowed[uint16](t, dtype.BF16, nan)[0], uint16(0x7F80))
	assert.Equal(t, uint8(0x7F), narrowed[uint8](t, dtype.F8E4M3, nan)[0])
	assert.Greater(t, narrowed[uint8](t, dtype.F8E5M2, nan)[0], uint8(0x7C))
}

func TestAnyByteButZeroIsTrue(t *testing.T) {
	v := view.Must(view.As[bool](view.Must(vector[byte](0, 1, 2, 0xFF).Tensor().Reinterpret(dtype.Bool))))
	assert.Equal(t, []byte{0, 1, 1, 1}, written(t, vector(values(t, v)...)))
	assert.Equal(t, "bool[4] [false true true true]", v.String())
	numbers := counting(4)
	require.NoError(t, view.Convert(numbers, v))
	assert.Equal(t, []float32{0, 1, 1, 1}, values(t, numbers))
	require.NoError(t, view.Convert(v, v))
	assert.Equal(t, []byte{0, 1, 1, 1}, written(t, v))
}

func TestPaddingTails(t *testing.T) {
	for tail, want := range map[view.Tail][]int32{
		view.PadLeave: {5, 7, 9, -1, -1, -1}, view.PadZero: {5, 7, 9, 0, 0, 0}, view.PadRepeat: {5, 7, 9, 9, 9, 9},
	} {
		p := view.Must(view.Pad(vector[int32](5, 7, 9), tail, 6))
		assert.Equal(t, []int{6, 12}, []int{p.Shape().Len(), p.UnpaddedSize()})
		assert.Equal(t, tail, p.Tail())
		same, converted := vector(slices.Repeat([]int32{-1}, 6)...), vector(slices.Repeat([]float64{-1}, 6)...)
		require.NoError(t, view.Copy(same, p))
		require.NoError(t, view.Convert(converted, p))
		assert.Equal(t, want, values(t, same))
		assert.InDeltaSlice(t, want, values(t, converted), 0)

		a := newArena(t)
		require.NoError(t, view.Must(vector[int32](8, 8, 8, 8, 8, 8).Clone(a)).Free())
		full := view.Must(view.As[int32](view.Must(p.Clone(a))))
		assert.Equal(t, []int32{9, max(want[5], 0)}, []int32{full.At(2), full.At(5)})
	}
}

func TestPadRefuses(t *testing.T) {
	v := counting(2, 3)
	refused(t, errOf(view.Pad(v, view.PadZero, 2, 2)), shape.ErrMismatch, "[2,3]", "[2,2]")
	refused(t, errOf(view.Pad(v, view.PadZero, 6)), shape.ErrMismatch, "[6]")
	refused(t, errOf(view.Pad(v, view.PadZero, 1<<31, 1<<31)), shape.ErrOverflow)
	refused(t, errOf(view.Pad(v, 4, 2, 3)), shape.ErrInvalid, "tail 4")
	refused(t, errOf(view.Pad(counting(0), view.PadRepeat, 4)), shape.ErrInvalid, "float32[0]")
	refused(t, view.Copy(counting(2, 3), view.Must(view.Pad(v, view.PadLeave, 2, 4))), shape.ErrMismatch, "[2,4]")

	dst := vector[int8](7, 7)
	refused(t, view.Convert(dst, view.Must(view.Pad(vector[float32](300), view.PadZero, 2))), view.ErrValue)
	assert.Equal(t, []int8{7, 7}, values(t, dst), "not even the tail is written")
}

func TestCopyComparesShapesAndNotLayouts(t *testing.T) {
	over := func(offset int, dims ...int) view.View[int32] {
		return view.Must(view.Over(make([]int32, 8), offset, dims...))
	}
	for _, dims := range [][]int{{3, 2}, {2, 3, 1}, {2, 3, 0}, {2}, {6}} {
		require.ErrorIs(t, view.Copy(over(0, 2, 3), over(0, dims...)), shape.ErrMismatch, dims)
	}
	require.NoError(t, view.Copy(over(0, 2, 3), view.Must(over(1, 3, 2).Permute(1, 0))))
}
