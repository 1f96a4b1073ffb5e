package main

import (
	"errors"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	arrowtensor "github.com/apache/arrow-go/v18/arrow/tensor"
	"gonum.org/v1/gonum/mat"
	"gorgonia.org/tensor"

	"github.com/tensormem/tensormem/internal/bench/measure"
	"github.com/tensormem/tensormem/view"
)

const viewsMethod = "Of a 64 x 64 matrix, whose own view stays as it is. Every result is stored in a global. " +
	"arrow-go derives no views, so its tensor is rebuilt; gonum has no reshape."

// Results are kept, as a program would keep them, so that the compiler removes no contender's work.
var (
	keptSlice  []float64
	keptView   view.View[float64]
	keptMatrix mat.Matrix
	keptDense  tensor.Tensor
	keptArrow  *arrowtensor.Float64
)

func arrowData(b []byte) *array.Data {
	return array.NewData(arrow.PrimitiveTypes.Float64, len(b)/floatSize, []*memory.Buffer{nil, memory.NewBufferBytes(b)}, nil, 0, 0)
}

func views(t *table) error {
	const side = 64
	data := make([]float64, side*side)
	bytes := arrow.Float64Traits.CastToBytes(data)
	v := view.Must(view.Of(data, side, side))
	m := mat.NewDense(side, side, data)
	g := tensor.New(tensor.WithBacking(data), tensor.WithShape(side, side))
	a := arrowData(bytes)

	// Each contender pays for one call of its closure, about 2 ns.
	each := func(name string, once func() error) measure.Case {
		return measure.Case{Name: name, Run: measure.Repeat(once)}
	}
	rebuild := func(from arrow.ArrayData, shape, strides []int64) error {
		keptArrow = arrowtensor.NewFloat64(from, shape, strides, nil)
		keptArrow.Release()
		return nil
	}
	clone := func() *tensor.Dense {
		c := g.ShallowClone()
		keptDense = c
		return c
	}
	return errors.Join(
		t.compare("wrap a slice",
			each(ours, func() (err error) { keptView, err = view.Of(data, side, side); return err }),
			each(arrowGo, func() error { return rebuild(arrowData(bytes), []int64{side, side}, nil) }),
			each(gonum, func() error { keptMatrix = mat.NewDense(side, side, data); return nil }),
			each(gorgonia, func() error {
				keptDense = tensor.New(tensor.WithBacking(data), tensor.WithShape(side, side))
				return nil
			})),
		t.compare("slice",
			each(ours, func() (err error) { keptView, err = v.Slice(0, 8, 40); return err }),
			each(arrowGo, func() error { return rebuild(array.NewSliceData(a, 8*side, 40*side), []int64{32, side}, nil) }),
			each(gonum, func() error { keptMatrix = m.Slice(8, 40, 0, side); return nil }),
			each(gorgonia, func() (err error) { keptDense, err = g.Slice(tensor.S(8, 40)); return err })),
		t.compare("transpose",
			each(ours, func() (err error) { keptView, err = v.Permute(1, 0); return err }),
			each(arrowGo, func() error { return rebuild(a, []int64{side, side}, []int64{floatSize, side * floatSize}) }),
			each(gonum, func() error { keptMatrix = m.T(); return nil }),
			each(gorgonia, func() error { return clone().T() })),
		t.compare("reshape",
			each(ours, func() (err error) { keptView, err = v.Reshape(16, 4, side); return err }),
			each(arrowGo, func() error { return rebuild(a, []int64{16, 4, side}, nil) }),
			each(gorgonia, func() error { return clone().Reshape(16, 4, side) })))
}
