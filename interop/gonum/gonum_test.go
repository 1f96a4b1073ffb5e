package gonum_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/blas"
	"gonum.org/v1/gonum/blas/blas32"
	"gonum.org/v1/gonum/mat"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/hostdev"
	"github.com/tensormem/tensormem/interop/gonum"
	"github.com/tensormem/tensormem/pinned"
	"github.com/tensormem/tensormem/shape"
	"github.com/tensormem/tensormem/view"
)

// Gonum writes a product into the middle columns of a wider matrix.
func ExampleDense() {
	a := view.Must(arena.New(arena.Options{}))
	defer a.Close()
	wide := view.Must(view.New[float64](a, 2, 4))

	m, release, err := gonum.Dense(view.Must(wide.Slice(1, 1, 3)))
	if err != nil {
		panic(err)
	}
	defer release()
	x := mat.NewDense(2, 2, []float64{1, 2, 3, 4})
	m.Mul(x, x)
	fmt.Println(view.Must(wide.ConstData()))
	// Output: [0 7 10 0 0 15 22 0]
}

func ExampleGeneral32() {
	memory := make([]float32, 6)
	c, release, err := gonum.General32(view.Must(view.Strided(memory, 1, []int{2, 2}, []int{3, 1})))
	if err != nil {
		panic(err)
	}
	defer release()
	x := blas32.General{Rows: 2, Cols: 2, Stride: 2, Data: []float32{1, 2, 3, 4}}
	blas32.Gemm(blas.NoTrans, blas.NoTrans, 1, x, x, 0, c)
	fmt.Println(memory, view.Must(gonum.View32(c)).At(1, 0))
	// Output: [0 7 10 0 15 22] 15
}

// A view of a block of gonum's matrix writes that block alone.
func ExampleView() {
	m := mat.NewDense(3, 3, nil)
	block := view.Must(gonum.View(m.Slice(1, 3, 1, 3).(*mat.Dense)))
	fmt.Println(block.Fill(1), block.Strides(), m.RawMatrix().Data)
	// Output: <nil> [3 1] [0 0 0 0 1 1 0 1 1]
}

func TestEveryLayoutIsSharedOrRefused(t *testing.T) {
	memory := make([]float64, 64)
	for i := range memory {
		memory[i] = float64(i)
	}
	strides := []int{-4, -1, 0, 1, 2, 3, 4}
	for dims := range view.Must(shape.New(3, 3, len(strides), len(strides))).Indices() {
		rows, columns, stride, step := dims[0]+1, dims[1]+1, strides[dims[2]], strides[dims[3]]
		v := view.Must(view.Strided(memory, 32, []int{rows, columns}, []int{stride, step}))
		m, release, err := gonum.Dense(v)
		if rows > 1 && stride < columns || columns > 1 && step != 1 {
			require.ErrorIs(t, err, shape.ErrNeedsCopy)
			continue
		}
		require.NoError(t, err)
		back := view.Must(gonum.View(m))
		for at := range v.Shape().Indices() {
			require.Equal(t, v.At(at...), m.At(at[0], at[1]))
			require.Equal(t, v.At(at...), back.At(at...))
		}
		require.Same(t, &memory[32], &m.RawMatrix().Data[0])
		release()
	}
}

func TestReuseLeavesNeighboursAlone(t *testing.T) {
	memory := []float64{1, 2, 3, 4}
	m, release, err := gonum.Dense(view.Must(view.Over(memory, 0, 1, 2)))
	require.NoError(t, err)
	defer release()
	m.Reset()
	m.ReuseAs(2, 2)
	require.Equal(t, []float64{3, 4}, memory[2:])
}

func TestWaitsAndHolds(t *testing.T) {
	dev := view.Must(hostdev.OpenEmulated())
	defer dev.Close()
	s, pin := view.Must(dev.NewStream()), view.Must(pinned.New(dev, arena.Options{}))
	onDevice, v := view.Must(view.New[float64](dev, 1, 2)), view.Must(view.New[float64](pin, 1, 2))
	require.NoError(t, hostdev.Upload(s, onDevice, view.Must(view.Of([]float64{1, 2}, 1, 2))))
	require.NoError(t, hostdev.DownloadAsync(s, v, onDevice))
	m, release, err := gonum.Dense(v)
	require.NoError(t, err)
	require.Equal(t, 3.0, mat.Sum(m))

	for want, refused := range map[error]view.View[float64]{
		view.ErrLocation: onDevice, view.ErrReadOnly: v.ReadOnly(), shape.ErrInvalid: view.Must(v.Index(0, 0)),
	} {
		_, _, err = gonum.Dense(refused)
		require.ErrorIs(t, err, want)
	}
	_, _, err = gonum.Dense(view.Must(v.Slice(0, 0, 0)))
	require.ErrorIs(t, err, shape.ErrInvalid)

	require.NoError(t, pin.Close())
	require.Equal(t, 3.0, mat.Sum(m))
	release()
	require.Zero(t, pin.Stats().Reserved)
	_, _, err = gonum.Dense(v)
	require.ErrorIs(t, err, view.ErrFreed)
}

func TestNilAndZeroValues(t *testing.T) {
	for _, m := range []mat.RawMatrixer{nil, (*mat.Dense)(nil)} {
		_, err := gonum.View(m)
		require.ErrorIs(t, err, view.ErrInvalid)
	}
	_, _, err := gonum.Dense(view.View[float64]{})
	require.ErrorIs(t, err, shape.ErrInvalid)
}
