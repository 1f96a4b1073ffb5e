package main

import (
	"errors"
	"fmt"

	"github.com/tensormem/tensormem/internal/bench/measure"
	"github.com/tensormem/tensormem/view"
)

const fillMethod = "One thread. Tensor.Fill is given a float64, which it checks and converts."

func fills(t *table) error {
	return errors.Join(compareFills[float32](t, 64), compareFills[float32](t, 1<<14), compareFills[uint8](t, 1<<20), compareFills[float32](t, 1<<22))
}

func compareFills[T number](t *table, n int) error {
	dst := make([]T, n)
	v := view.Must(view.Of(dst, n))
	untyped := v.Tensor()
	plain := func() {
		for k := range dst {
			dst[k] = 3
		}
	}
	return compareWrites(t, fmt.Sprintf("%d of %s", n, v.DType()), dst, plain,
		measure.Case{Name: ours, Run: measure.Repeat(func() error { return v.Fill(3) })},
		measure.Case{Name: ours + ", Tensor", Run: measure.Repeat(func() error { return untyped.Fill(3) })},
		measure.Case{Name: goLoop, Run: measure.Repeat(func() error { plain(); return nil })})
}
