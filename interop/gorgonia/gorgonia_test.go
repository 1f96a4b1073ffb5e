package gorgonia_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/tensor"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/hostdev"
	"github.com/tensormem/tensormem/interop/gorgonia"
	"github.com/tensormem/tensormem/pinned"
	"github.com/tensormem/tensormem/shape"
	"github.com/tensormem/tensormem/view"
)

// Rows with a stride: share the wide matrix, and let the tensor slice out its middle columns.
func ExampleDense() {
	a := view.Must(arena.New(arena.Options{}))
	defer a.Close()
	wide := view.Must(view.New[float32](a, 2, 4))

	d, release, err := gorgonia.Dense(wide)
	if err != nil {
		panic(err)
	}
	defer release()
	middle := view.Must(d.Slice(nil, tensor.S(1, 3)))
	view.Must(tensor.Add(middle, float32(5), tensor.UseUnsafe()))
	fmt.Println(view.Must(wide.ConstData()))
	// Output: [0 5 5 0 0 5 5 0]
}

// A view of a block of a tensor writes that block alone.
func ExampleView() {
	d := tensor.New(tensor.Of(tensor.Float32), tensor.WithShape(3, 3))
	block := view.Must(d.Slice(tensor.S(1, 3), tensor.S(1, 3)))
	v := view.Must(gorgonia.View[float32](block.(*tensor.Dense)))
	fmt.Println(v.Fill(1), v.Strides(), d.Float32s())
	// Output: <nil> [3 1] [0 0 0 0 1 1 0 1 1]
}

func counting(n int) []int32 {
	data := make([]int32, n)
	for i := range data {
		data[i] = int32(i)
	}
	return data
}

// requireShared writes each element through a view, and reads it through the tensor.
func requireShared(t *testing.T, d *tensor.Dense) {
	t.Helper()
	v, err := gorgonia.View[int32](d)
	require.NoError(t, err, "%v %v", d.Shape(), d.Strides())
	require.Equal(t, fmt.Sprint([]int(d.Shape())), fmt.Sprint(v.Shape().Dims()))
	for at := range v.Shape().Indices() {
		v.Set(v.At(at...)+100, at...)
		require.Equal(t, v.At(at...), view.Must(d.At(at...)), "%v %v", d.Shape(), d.Strides())
	}
}

func TestBothWays(t *testing.T) {
	for _, dims := range [][]int{{}, {1}, {1, 1}, {5}, {1, 5}, {5, 1}, {4, 3}, {1, 4, 1}, {2, 3, 4}} {
		data := counting(view.Must(shape.New(dims...)).Len())
		d, release, err := gorgonia.Dense(view.Must(view.Of(data, dims...)))
		require.NoError(t, err)
		require.Len(t, d.Shape(), len(dims))
		requireShared(t, d)
		require.EqualValues(t, 100, data[0])
		require.NoError(t, d.T())
		requireShared(t, d)
		release()
	}
}

func TestViewsOfSlices(t *testing.T) {
	choices := []tensor.Slice{nil, tensor.S(1), tensor.S(1, 3), tensor.S(0, 4, 2)}
	for _, order := range []tensor.ConsOpt{tensor.WithBacking(counting(64)), tensor.AsFortran(counting(64))} {
		d := tensor.New(tensor.WithShape(4, 4, 4), order)
		for at := range view.Must(shape.New(4, 4, 4)).Indices() {
			requireShared(t, view.Must(d.Slice(choices[at[0]], choices[at[1]], choices[at[2]])).(*tensor.Dense))
		}
	}
}

func TestViewRefusals(t *testing.T) {
	_, err := gorgonia.View[float32](tensor.New(tensor.WithBacking(counting(2))))
	require.ErrorIs(t, err, view.ErrDType)
	_, err = gorgonia.View[int32](tensor.New(tensor.WithBacking(counting(2), []bool{true, false})))
	require.ErrorContains(t, err, "masked")
	_, err = gorgonia.View[int32](nil)
	require.ErrorIs(t, err, view.ErrInvalid)
}

func TestWaitsAndHolds(t *testing.T) {
	dev := view.Must(hostdev.OpenEmulated())
	defer dev.Close()
	s, pin := view.Must(dev.NewStream()), view.Must(pinned.New(dev, arena.Options{}))
	onDevice, v := view.Must(view.New[int32](dev, 3)), view.Must(view.New[int32](pin, 3))
	require.NoError(t, hostdev.Upload(s, onDevice, view.Must(view.Of(counting(3), 3))))
	require.NoError(t, hostdev.DownloadAsync(s, v, onDevice))
	d, release, err := gorgonia.Dense(v)
	require.NoError(t, err)
	require.Equal(t, counting(3), d.Int32s())

	for want, refused := range map[error]view.View[int32]{
		view.ErrLocation: onDevice, view.ErrReadOnly: v.ReadOnly(),
		shape.ErrNeedsCopy: view.Must(v.Step(0, 2)), shape.ErrInvalid: view.Must(v.Slice(0, 0, 0)),
	} {
		_, _, err = gorgonia.Dense(refused)
		require.ErrorIs(t, err, want)
	}

	require.NoError(t, pin.Close())
	require.Equal(t, counting(3), d.Int32s())
	release()
	require.Zero(t, pin.Stats().Reserved)
	_, _, err = gorgonia.Dense(v)
	require.ErrorIs(t, err, view.ErrFreed)
}

func TestZeroValues(t *testing.T) {
	_, err := gorgonia.View[float32](new(tensor.Dense))
	require.ErrorIs(t, err, view.ErrInvalid)
	_, _, err = gorgonia.Dense(view.View[float32]{})
	require.ErrorIs(t, err, shape.ErrInvalid)
}
