package view_test

import (
	"encoding/binary"
	"math"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/shape"
	"github.com/tensormem/tensormem/view"
)

func TestWrapReleasesOnceAfterTheLastHold(t *testing.T) {
	data, releases := []float32{1, 2, 3}, 0
	w := view.Must(view.Wrap(view.Memory{Pointer: unsafe.Pointer(&data[0]), Size: 12, Release: func() { releases++ }}, dtype.F32, 2))
	require.NoError(t, w.Fill(7))
	assert.Equal(t, []float32{7, 7, 3}, data)
	assert.Equal(t, unsafe.Pointer(&data[1]), view.Must(view.Must(w.Step(0, -1)).Pointer()))

	first, second := view.Must(w.Hold()), view.Must(w.Hold())
	require.NoError(t, w.Buffer().Free())
	first()
	first()
	assert.Zero(t, releases)
	second()
	refused(t, w.Free(), view.ErrFreed)
	assert.Equal(t, 1, releases)
}

func TestWrapRefuses(t *testing.T) {
	p := unsafe.Pointer(new([4]float32))
	for _, c := range []struct {
		memory   view.Memory
		dt       dtype.DType
		sentinel error
		text     string
	}{
		{view.Memory{Pointer: p, Size: 15}, dtype.F32, view.ErrTooSmall, "16 bytes, and 15"},
		{view.Memory{Size: 16}, dtype.F32, shape.ErrInvalid, "nil pointer to 16 bytes"},
		{view.Memory{Location: view.Device, Size: 16}, dtype.F32, shape.ErrInvalid, "device"},
		{view.Memory{Pointer: p, Size: -1}, dtype.F32, shape.ErrInvalid, "-1 bytes"},
		{view.Memory{Location: view.Device, Address: math.MaxUint - 3, Size: 16}, dtype.F32, shape.ErrInvalid, "16 bytes"},
		{view.Memory{Pointer: p, Size: 16}, dtype.Invalid, view.ErrDType, "invalid"},
		{view.Memory{Pointer: p, Size: 16}, 99, view.ErrDType, "99"},
		{view.Memory{Location: 7, Pointer: p, Size: 16}, dtype.F32, view.ErrLocation, "7"},
		{view.Memory{Location: view.Device, Pointer: p, Size: 16}, dtype.F32, view.ErrLocation, "device"},
		{view.Memory{Location: view.Pinned, Address: 256, Size: 16}, dtype.F32, view.ErrLocation, "pinned"},
	} {
		c.memory.Release = func() { t.Errorf("%s: released after an error", c.text) }
		w, err := view.Wrap(c.memory, c.dt, 4)
		refused(t, err, c.sentinel, c.text)
		assert.Zero(t, w)
	}
	frozen := view.Must(view.Wrap(view.Memory{Pointer: p, Size: 16, ReadOnly: true}, dtype.F32, 4))
	refused(t, frozen.Fill(1), view.ErrReadOnly)
}

func TestMisalignedMemoryGivesNoSliceButCopies(t *testing.T) {
	raw := view.Must(view.Must(view.New[byte](newArena(t), 12)).Data())
	view.Must(binary.Encode(raw[2:], binary.NativeEndian, []float32{1, 2}))
	for _, w := range []view.Tensor{
		view.Must(view.Wrap(view.Memory{Pointer: unsafe.Pointer(&raw[2]), Size: 8}, dtype.F32, 2)),
		view.Must(view.Must(view.Over(raw, 2, 8)).Tensor().Reinterpret(dtype.F32)),
	} {
		v, got := view.Must(view.As[float32](w)), make([]float32, 2)
		refused(t, errOf(v.Data()), view.ErrAlignment, "multiple of 4")
		refused(t, errOf(v.ConstData()), view.ErrAlignment)
		refused(t, errOf(v.Span()), view.ErrAlignment)
		require.NoError(t, view.Copy(vector(got...), v))
		assert.Equal(t, []float32{1, 2}, got)
		assert.Equal(t, got, values(t, v))
		assert.Equal(t, raw[2:10], view.Must(w.Bytes()))
	}
}

func TestMemoryLargerThanTheMachineIsAddressedExactly(t *testing.T) {
	w := view.Must(view.Wrap(view.Memory{Location: view.Device, Address: 256, Size: 1 << 62}, dtype.F64, 1<<59))
	last := view.Must(w.Index(0, 1<<59-1))
	assert.Equal(t, uintptr(256+1<<62-8), view.Must(last.Address()))
	refused(t, errOf(w.Reinterpret(dtype.I4)), shape.ErrOverflow)
}
