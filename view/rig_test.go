package view_test

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/internal/testing/model"
	"github.com/tensormem/tensormem/view"
)

func newArena(t *testing.T) *arena.Arena {
	a := view.Must(arena.New(arena.Options{}))
	t.Cleanup(func() { assert.NoError(t, a.Close()) })
	return a
}

// counting returns 0, 1, 2... in row-major order.
func counting(dims ...int) view.View[float32] {
	data := make([]float32, model.Count(dims))
	for k := range data {
		data[k] = float32(k)
	}
	return view.Must(view.Of(data, dims...))
}

func vector[T dtype.Element](data ...T) view.View[T] { return view.Must(view.Of(data, -1)) }

func values[T dtype.Element](t *testing.T, v view.View[T]) []T {
	t.Helper()
	all := []T{}
	for x, err := range v.Values() {
		require.NoError(t, err)
		all = append(all, x)
	}
	return all
}

func written(t *testing.T, v view.Operand) []byte {
	t.Helper()
	var b bytes.Buffer
	n, err := v.Tensor().WriteTo(&b)
	require.NoError(t, err)
	require.EqualValues(t, b.Len(), n)
	return b.Bytes()
}

func errOf[V any](_ V, err error) error { return err }

// panicOf returns the error that f panics with, or nil.
func panicOf(f func()) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = cause.(error)
		}
	}()
	f()
	return nil
}

// refused asserts an error's sentinel, its package, and the numbers that it names.
func refused(t *testing.T, err, sentinel error, texts ...string) {
	t.Helper()
	if assert.ErrorIs(t, err, sentinel) {
		assert.Regexp(t, "^view: ", err.Error())
		for _, text := range texts {
			assert.ErrorContains(t, err, text)
		}
	}
}
