package main

import (
	"errors"

	"gonum.org/v1/gonum/mat"
	"gorgonia.org/tensor"

	"github.com/tensormem/tensormem/internal/bench/measure"
	"github.com/tensormem/tensormem/view"
)

const copiesMethod = "One thread, into memory that exists, from views that exist. The Go loop is the obvious one, and uses copy for whole rows. " +
	"gonum has only float64 matrices, and arrow-go has no copy."

type number interface{ uint8 | float32 | float64 }

// pattern has no zero, and a period that divides no length here.
func pattern[T number](n int) []T {
	data := make([]T, n)
	for k := range data {
		data[k] = T(1 + k%251)
	}
	return data
}

// copyRows packs dst from rows of width elements that lie pitch apart in src.
func copyRows[T number](dst, src []T, width, pitch int) {
	for row := range len(dst) / width {
		copy(dst[row*width:][:width], src[row*pitch:])
	}
}

// transposeLoop packs dst, in rows of width elements, from the columns of src, whose rows lie pitch apart.
func transposeLoop[T number](dst, src []T, width, pitch int) {
	for row := range len(dst) / width {
		out := dst[row*width:][:width]
		for k := range out {
			out[k] = src[k*pitch+row]
		}
	}
}

// copyCase is a matrix that is cut to its first columns, and then perhaps transposed.
type copyCase struct {
	name                 string
	rows, pitch, columns int
	transposed           bool
}

func compareCopies[T number](t *table, c copyCase) error {
	src, dst := pattern[T](c.rows*c.pitch), make([]T, c.rows*c.columns)
	v := view.Must(view.Must(view.Of(src, c.rows, c.pitch)).Slice(1, 0, c.columns))
	var g tensor.Tensor = tensor.New(tensor.WithBacking(src), tensor.WithShape(c.rows, c.pitch))
	if c.columns < c.pitch {
		g = view.Must(g.Slice(nil, tensor.S(0, c.columns)))
	}
	plain := func() { copyRows(dst, src, c.columns, c.pitch) }
	if c.transposed {
		v = view.Must(v.Permute(1, 0))
		check(g.T())
		plain = func() { transposeLoop(dst, src, c.rows, c.pitch) }
	}
	dims := v.Shape().Dims()
	into, gorgoniaInto := view.Must(view.Of(dst, dims...)), tensor.New(tensor.WithBacking(dst), tensor.WithShape(dims...))
	cases := []measure.Case{
		{Name: ours, Run: measure.Repeat(func() error { return view.Copy(into, v) })},
		{Name: goLoop, Run: measure.Repeat(func() error { plain(); return nil })},
	}
	if from, ok := any(src).([]float64); ok {
		m, gonumInto := mat.NewDense(c.rows, c.pitch, from).Slice(0, c.rows, 0, c.columns), mat.NewDense(dims[0], dims[1], any(dst).([]float64))
		if c.transposed {
			m = m.T()
		}
		cases = append(cases, measure.Case{Name: gonum, Run: measure.Repeat(func() error { gonumInto.Copy(m); return nil })})
	}
	cases = append(cases, measure.Case{Name: gorgonia, Run: measure.Repeat(func() error { return tensor.Copy(gorgoniaInto, g) })})
	return compareWrites(t, c.name, dst, plain, cases...)
}

func copies(t *table) error {
	return errors.Join(
		compareCopies[float64](t, copyCase{"dense 4 x 8, f64", 4, 8, 8, false}),
		compareCopies[float64](t, copyCase{"dense 1024 x 1024, f64", 1024, 1024, 1024, false}),
		compareCopies[float64](t, copyCase{"100 of 512 columns, 4096 rows, f64", 4096, 512, 100, false}),
		compareCopies[float64](t, copyCase{"4 of 16 columns, 65536 rows, f64", 65536, 16, 4, false}),
		compareCopies[float64](t, copyCase{"transpose 64 x 64, f64", 64, 64, 64, true}),
		compareCopies[float64](t, copyCase{"transpose 1000 x 1000, f64", 1000, 1000, 1000, true}),
		compareCopies[float32](t, copyCase{"transpose 2048 x 2048, f32", 2048, 2048, 2048, true}),
		compareCopies[float32](t, copyCase{"224 x 224 x 3 from planes, f32", 3, 224 * 224, 224 * 224, true}),
		compareCopies[uint8](t, copyCase{"1080 x 1920 x 3 to planes, u8", 1080 * 1920, 3, 3, true}))
}
