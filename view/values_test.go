package view_test

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/internal/testing/model"
	"github.com/tensormem/tensormem/view"
)

func TestOddFourBitViewKeepsItsNeighbour(t *testing.T) {
	for _, n := range []int{1, 3, 4097, 1<<17 + 1} {
		nibbles := func(data []byte) view.Tensor {
			return view.Must(model.Dense(n).Over(vector(data...).Tensor().Buffer(), dtype.U4))
		}
		ones, want := nibbles(bytes.Repeat([]byte{0x11}, n/2+1)), append(bytes.Repeat([]byte{0x11}, n/2), 0x71)
		for name, write := range map[string]func(view.Tensor) error{
			"fill":    func(dst view.Tensor) error { return dst.Fill(1) },
			"copy":    func(dst view.Tensor) error { return view.Copy(dst, ones) },
			"convert": func(dst view.Tensor) error { return view.Convert(dst, vector(bytes.Repeat([]byte{1}, n)...)) },
			"in place": func(dst view.Tensor) error {
				require.NoError(t, dst.Fill(1))
				return view.Copy(dst, dst)
			},
		} {
			data := bytes.Repeat([]byte{0x77}, n/2+1)
			require.NoError(t, write(nibbles(data)))
			assert.True(t, bytes.Equal(want, data), "%s of %d", name, n)
		}
		want[n/2] = 0x01
		assert.True(t, bytes.Equal(want, written(t, ones)), "WriteTo shows the neighbour")
		assert.True(t, bytes.Equal(want, view.Must(view.Must(ones.Clone(newArena(t))).Bytes())), "Clone shows the neighbour")
	}
}

func TestFillFourBitRowsKeepsTheGaps(t *testing.T) {
	for width, want := range map[int][]byte{2: {0xEE, 0, 0, 0xEE, 0, 0}, 4: {0xEE, 0xEE, 0, 0xEE, 0xEE, 0}} {
		whole := view.Must(view.NewTensor(newArena(t), dtype.I4, 2, 6))
		require.NoError(t, view.Must(whole.Slice(1, 0, width)).Fill(-2))
		assert.Equal(t, want, written(t, whole))
	}
}

func asBools(raw []byte) view.View[bool] {
	return view.Must(view.As[bool](view.Must(vector(raw...).Tensor().Reinterpret(dtype.Bool))))
}

func TestCopiesLeaveOnlyTrueAndFalse(t *testing.T) {
	for _, n := range []int{1, 100} {
		raw, want := bytes.Repeat([]byte{0, 1, 2, 0xFF}, n), bytes.Repeat([]byte{0, 1, 1, 1}, n)
		dst := vector(make([]bool, len(raw))...)
		require.NoError(t, view.Copy(dst, asBools(raw)))
		assert.Equal(t, want, written(t, dst))
		assert.Equal(t, want, written(t, view.Must(asBools(raw).Clone(newArena(t)))))
		require.NoError(t, view.Copy(view.Must(dst.Slice(0, 0, 2)), asBools(raw), view.Pick(0, nil, []int{3, 2})))
		assert.Equal(t, []byte{1, 1}, written(t, dst)[:2])
	}
}

func TestSlicesHoldOnlyTrueAndFalse(t *testing.T) {
	raw := []byte{0, 9, 2, 0xFF}
	v := asBools(raw)
	refused(t, errOf(v.ConstData()), view.ErrValue, "bool[4]")
	assert.Equal(t, []byte{0, 9, 2, 0xFF}, raw)
	require.NoError(t, errOf(view.Must(v.Step(0, 2)).Span()))
	assert.Equal(t, []byte{0, 9, 1, 0xFF}, raw, "a gap is another view's")
	assert.Equal(t, []bool{false, true, true, true}, view.Must(v.Data()))
	assert.Equal(t, []byte{0, 1, 1, 1}, raw)
	assert.NoError(t, errOf(v.ConstData()))
}

func TestGoBoolsCannotBeWrittenAsBytes(t *testing.T) {
	mask := vector(true, false).Tensor()
	for _, other := range []view.Tensor{
		view.Must(mask.Reinterpret(dtype.U8)), view.Must(mask.Reinterpret(dtype.U16)), view.Must(view.FromBuffer(mask.Buffer(), dtype.I8, mask.Layout())),
	} {
		refused(t, other.Fill(2), view.ErrReadOnly)
		assert.Equal(t, []byte{1, 0}, written(t, other))
	}
	assert.NoError(t, view.Must(view.FromBuffer(mask.Buffer(), dtype.Bool, mask.Layout())).Fill(2))
}
