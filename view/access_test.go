package view_test

import (
	"errors"
	"io"
	"maps"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/shape"
	"github.com/tensormem/tensormem/view"
)

// reads makes every call that reads a [2,2] view on the host, and returns the errors by name.
func reads(t *testing.T, v view.View[float32]) map[string]error {
	var yielded error
	for _, err := range v.Values() {
		yielded = errors.Join(yielded, err)
	}
	return map[string]error{
		"At":           panicOf(func() { v.At(0, 0) }),
		"ConstData":    errOf(v.ConstData()),
		"ConstBytes":   errOf(v.Tensor().ConstBytes()),
		"Pointer":      errOf(v.Tensor().Pointer()),
		"Values":       yielded,
		"WriteTo":      errOf(v.WriteTo(io.Discard)),
		"Clone":        errOf(v.Clone(newArena(t))),
		"Copy from":    view.Copy(counting(2, 2), v),
		"Convert from": view.Convert(view.Must(view.Of(make([]int8, 4), 2, 2)), v),
	}
}

// writes is reads for the calls that may write.
func writes(v view.View[float32]) map[string]error {
	return map[string]error{
		"Set":         panicOf(func() { v.Set(9, 0, 0) }),
		"Data":        errOf(v.Data()),
		"Span":        errOf(v.Span()),
		"Bytes":       errOf(v.Tensor().Bytes()),
		"Fill":        v.Fill(9),
		"Tensor.Fill": v.Tensor().Fill(9),
		"Copy to":     view.Copy(v, counting(2, 2)),
		"Convert to":  view.Convert(v, view.Must(view.Of(make([]int8, 4), 2, 2))),
	}
}

// handles is reads for the calls that need live memory in any location.
func handles(v view.View[float32]) map[string]error {
	release, err := v.Tensor().Hold()
	if err == nil {
		release()
	}
	return map[string]error{
		"Hold":    err,
		"Err":     v.Err(),
		"Wait":    v.Tensor().Wait(),
		"Address": errOf(v.Tensor().Address()),
		"Pad":     errOf(view.Pad(v, view.PadZero, 3, 3)),
	}
}

func allMatch(t *testing.T, sentinel error, groups ...map[string]error) {
	t.Helper()
	all := map[string]error{}
	for _, group := range groups {
		maps.Copy(all, group)
	}
	for name, err := range all {
		assert.ErrorIs(t, err, sentinel, name)
	}
}

func TestStaleViewsFailEveryUse(t *testing.T) {
	for name, end := range map[string]func(*arena.Arena, *arena.Scope, view.Tensor) error{
		"free":        func(_ *arena.Arena, _ *arena.Scope, v view.Tensor) error { return v.Free() },
		"close":       func(a *arena.Arena, _ *arena.Scope, _ view.Tensor) error { return a.Close() },
		"scope reset": func(_ *arena.Arena, s *arena.Scope, _ view.Tensor) error { return s.Reset() },
		"scope close": func(_ *arena.Arena, s *arena.Scope, _ view.Tensor) error { return s.Close() },
		"scope arena": func(a *arena.Arena, _ *arena.Scope, _ view.Tensor) error { return a.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			a := newArena(t)
			scope := arena.NewScope(a)
			var from view.Allocator = scope
			if name == "free" || name == "close" {
				from = a
			}
			whole := view.Must(view.New[float32](from, 3, 2))
			v := view.Must(whole.Slice(0, 1, 3))
			padded := view.Must(view.Pad(v, view.PadZero, 3, 3))
			allMatch(t, nil, reads(t, v), writes(v), handles(v))
			require.NoError(t, end(a, scope, view.Must(view.Must(whole.Index(0, 1)).Tensor().Reinterpret(dtype.U8))))
			next, reused := view.New[float32](from, 3, 2)

			allMatch(t, view.ErrFreed, reads(t, v), writes(v), handles(v), writes(view.Must(whole.Window(0, 2, 2))), map[string]error{
				"FromBuffer":   errOf(view.FromBuffer(v.Tensor().Buffer(), dtype.U8, shape.Layout{})),
				"Padded.Clone": errOf(padded.Clone(newArena(t))),
				"Copy padded":  view.Copy(counting(3, 3), padded),
				"empty":        errOf(view.Must(v.Slice(0, 0, 0)).Data()),
			})
			assert.Regexp(t, `^float32\[2,2\] \(.+\)$`, v.String())
			if name == "free" {
				refused(t, v.Free(), view.ErrFreed)
			}
			if reused == nil {
				assert.Equal(t, make([]float32, 6), values(t, next), "the next owner is untouched")
			}
		})
	}
}

func TestZeroValuesFailEveryUse(t *testing.T) {
	var v view.View[float32]
	allMatch(t, shape.ErrInvalid, reads(t, v), writes(v), handles(v), map[string]error{
		"Reshape":      errOf(v.Reshape(1)),
		"Broadcast":    errOf(v.Broadcast(2)),
		"Permute":      errOf(v.Permute()),
		"Window":       errOf(v.Window(0, 1)),
		"Reinterpret":  errOf(v.Tensor().Reinterpret(dtype.U8)),
		"Padded.Clone": errOf(view.Padded{}.Clone(newArena(t))),
	})
	assert.Contains(t, v.String(), "zero")
	assert.NoError(t, v.Free(), "so that it can be deferred before the error is checked")
	assert.Zero(t, view.Buffer{}.Size())

	failed, err := counting(4).Slice(0, 2, 9)
	refused(t, err, shape.ErrRange, "[2:9]", "4")
	assert.Zero(t, failed)
}

func TestReadOnlyViewsRefuseEveryWrite(t *testing.T) {
	v := counting(2, 2)
	frozen := v.ReadOnly()
	for _, r := range []view.View[float32]{
		frozen,
		view.Must(frozen.Window(0, 2, 2)),
		view.Must(v.Broadcast(2, 2)),
		view.Must(view.As[float32](v.Padded().Unpadded())),
		view.Must(view.As[float32](view.Must(view.Must(frozen.Tensor().Reinterpret(dtype.U8)).Reinterpret(dtype.F32)))),
		view.Must(view.As[float32](view.Must(view.FromBuffer(frozen.Tensor().Buffer(), dtype.F32, v.Tensor().Layout())))),
	} {
		assert.True(t, r.IsReadOnly())
		allMatch(t, view.ErrReadOnly, writes(r))
		allMatch(t, nil, reads(t, r), handles(r))
	}
	assert.Equal(t, []float32{0, 1, 2, 3}, values(t, v))
	allMatch(t, nil, writes(view.Must(frozen.Clone(newArena(t)))), writes(v))
}

func TestDeviceViewsDeriveButRefuseTheHost(t *testing.T) {
	memory := view.Memory{Location: view.Device, Address: 0x1000, Size: 24}
	v := view.Must(view.Must(view.As[float32](view.Must(view.Wrap(memory, dtype.F32, 3, 2)))).Slice(0, 1, 3))
	allMatch(t, view.ErrLocation, reads(t, v), writes(v))
	allMatch(t, nil, handles(v))
	assert.Equal(t, uintptr(0x1008), view.Must(v.Tensor().Address()))
	assert.Equal(t, "float32[2,2] on a device", v.String())

	var fills [][3]int
	device := allocatorFunc(func(int) (view.Buffer, error) { return view.NewBuffer(memory) })
	refused(t, errOf(view.New[float32](device, 2)), view.ErrLocation, "Fill")
	memory.Fill = func(address uintptr, size int, value byte) error {
		fills = append(fills, [3]int{int(address), size, int(value)})
		return nil
	}
	assert.Equal(t, view.Device, view.Must(view.New[float32](device, 2)).Location())
	assert.Equal(t, [][3]int{{0x1000, 8, 0}}, fills)
	refused(t, errOf(counting(2).Clone(device)), view.ErrLocation)
}

func TestIndicesAreChecked(t *testing.T) {
	whole := counting(3, 4)
	v := view.Must(whole.Slice(1, 0, 2))
	refused(t, panicOf(func() { v.At(0, 2) }), shape.ErrRange, "[0,2] in [3,2]")
	refused(t, panicOf(func() { v.Set(9, 1, -1) }), shape.ErrRange, "[1,-1] in [3,2]")
	refused(t, panicOf(func() { v.Set(9, 1) }), shape.ErrInvalid, "[1]", "[3,2]")
	assert.Equal(t, values(t, counting(3, 4)), values(t, whole))
}

func TestSlicesHaveExactExtent(t *testing.T) {
	rows := view.Must(counting(10000, 3).Slice(0, 5, 10))
	data := view.Must(rows.Data())
	assert.Equal(t, []int{15, 15, 15}, []int{len(data), cap(data), int(data[0])})
	assert.Equal(t, 60, cap(view.Must(rows.Tensor().Bytes())))
	assert.Len(t, written(t, rows), 60)
	a := newArena(t)
	assert.Equal(t, data, values(t, view.Must(rows.Clone(a))))
	assert.EqualValues(t, 60, a.Stats().Live)

	column := view.Must(counting(3, 4).Index(1, 1))
	refused(t, errOf(column.Data()), shape.ErrNeedsCopy, "[3] strides [4]")
	span := view.Must(view.Must(column.Step(0, -1)).Span())
	assert.Equal(t, []float32{1, 2, 3, 4, 5, 6, 7, 8, 9}, span[:cap(span)])
	assert.Equal(t, []float32{1, 5, 9}, values(t, view.Must(column.Reshape(3, 1))))
	refused(t, errOf(view.Must(rows.Window(3, 2, 3)).Window(0, 7)), shape.ErrRange, "7 elements", "of 6")
}

func TestValuesStops(t *testing.T) {
	v := view.Must(view.New[float32](newArena(t), 5))
	var errs []error
	for _, err := range v.Values() {
		if errs = append(errs, err); len(errs) == 2 {
			require.NoError(t, v.Free())
		}
	}
	require.Len(t, errs, 3)
	refused(t, errs[2], view.ErrFreed)

	for x, err := range counting(5).Values() {
		require.NoError(t, err)
		if require.Less(t, x, float32(2)); x == 1 {
			break
		}
	}
}

func TestFill(t *testing.T) {
	whole := counting(2, 3)
	require.NoError(t, view.Must(whole.Index(1, 1)).Fill(-1))
	assert.Equal(t, []float32{0, -1, 2, 3, -1, 5}, values(t, whole))

	small := vector[int8](1, 1)
	refused(t, small.Tensor().Fill(128), view.ErrValue, "128", "int8")
	refused(t, small.Tensor().Fill(math.NaN()), view.ErrValue, "NaN")
	assert.Equal(t, []int8{1, 1}, values(t, small))
	wide, truth, pair := vector[int64](0), vector(false), vector[complex64](1i)
	require.NoError(t, errors.Join(small.Tensor().Fill(2.5), wide.Fill(math.MaxInt64-1), truth.Fill(true), pair.Tensor().Fill(3)))
	assert.Equal(t, []int8{2, 2}, values(t, small))
	assert.Equal(t, int64(math.MaxInt64-1), wide.At(0))
	assert.Equal(t, []byte{1}, written(t, truth))
	assert.Equal(t, complex64(3), pair.At(0))
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(b []byte) (int, error) { return f(b) }

func TestWriteToInManyPieces(t *testing.T) {
	a := newArena(t)
	v := view.Must(view.Must(counting(70001, 3).Clone(a)).Permute(1, 0))
	assert.Equal(t, view.Must(view.Must(v.Clone(a)).Tensor().Bytes()), written(t, v))

	n, err := v.WriteTo(writerFunc(func([]byte) (int, error) { return 5, io.ErrClosedPipe }))
	refused(t, err, io.ErrClosedPipe)
	assert.EqualValues(t, 5, n)
	refused(t, errOf(v.WriteTo(writerFunc(func([]byte) (int, error) { return 5, nil }))), io.ErrShortWrite)
	refused(t, errOf(v.WriteTo(writerFunc(func(b []byte) (int, error) { return len(b), a.Close() }))), view.ErrFreed)
}
