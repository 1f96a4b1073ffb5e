package view_test

import (
	"errors"
	"math"
	"reflect"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/shape"
	"github.com/tensormem/tensormem/view"
)

type allocatorFunc func(size int) (view.Buffer, error)

func (f allocatorFunc) Allocate(size int) (view.Buffer, error) { return f(size) }

func TestNewZeroesExactlyItsBytesAndUninitNone(t *testing.T) {
	memory := []byte{1, 2, 3, 4, 5}
	same := allocatorFunc(func(int) (view.Buffer, error) { return vector(memory...).Tensor().Buffer(), nil })
	assert.Equal(t, []byte{1, 2, 3, 4}, written(t, view.Must(view.Uninit[int16](same, 2))))
	assert.Equal(t, []byte{1, 2}, written(t, view.Must(view.UninitTensor(same, dtype.I4, 4))))
	view.Must(view.NewTensor(same, dtype.I4, 3))
	assert.Equal(t, []byte{0, 0, 3, 4, 5}, memory)
	view.Must(view.New[int16](same, 2))
	assert.Equal(t, []byte{0, 0, 0, 0, 5}, memory)
}

func TestNewDescribesItself(t *testing.T) {
	v := view.Must(view.New[dtype.Float16](newArena(t), 2, 3))
	assert.Equal(t, dtype.F16, v.DType())
	assert.Equal(t, view.Host, v.Location())
	assert.Equal(t, []int{2, 3}, v.Shape().Dims())
	assert.Equal(t, []int{3, 1}, v.Strides())
	assert.Equal(t, []int{0, 6, 12, 12}, []int{v.Offset(), v.Len(), v.Size(), v.Tensor().Buffer().Size()})
	assert.True(t, v.IsContiguous() && !v.IsReadOnly())
	assert.Zero(t, view.Must(v.Tensor().Address())%64)
}

func TestRefusedAllocationsLeaveNothing(t *testing.T) {
	a := view.Must(arena.New(arena.Options{Limit: 1 << 20}))
	defer a.Close()
	refused(t, errOf(view.New[byte](a, 1<<32, 1<<32)), shape.ErrOverflow, "[4294967296,4294967296]")
	refused(t, errOf(view.New[float64](a, 1<<61)), shape.ErrOverflow, "2305843009213693952 float64")
	refused(t, errOf(view.Uninit[byte](a, -2, -3)), shape.ErrInvalid, "[-2,-3]")
	refused(t, errOf(view.New[byte](a, make([]int, 13)...)), shape.ErrInvalid, "13")
	refused(t, errOf(view.New[float32](a, 1024, 1024)), arena.ErrNoMemory, "float32[1024,1024]", "4194304")
	refused(t, errOf(view.New[byte](nil, 1)), view.ErrInvalid, "nil")
	for _, dt := range []dtype.DType{dtype.Invalid, 200} {
		refused(t, errOf(view.NewTensor(a, dt, 0)), view.ErrDType, dt.String())
	}
	short := allocatorFunc(func(size int) (view.Buffer, error) { return a.Allocate(size - 1) })
	v, err := view.Uninit[float32](short, 4)
	refused(t, err, view.ErrTooSmall, "16 bytes", "15")
	assert.Zero(t, v)
	frozen := allocatorFunc(func(int) (view.Buffer, error) { return vector[byte](7).ReadOnly().Tensor().Buffer(), nil })
	refused(t, errOf(view.New[byte](frozen, 1)), view.ErrReadOnly)
	assert.Zero(t, a.Stats().Live)
}

func TestSlicesAreShared(t *testing.T) {
	data := make([]int32, 12, 20)
	view.Must(view.Of(data, -1, 4)).Set(1, 1, 0)
	view.Must(view.Over(data, 4, 2, 3)).Set(2, 1, 2)
	view.Must(view.Strided(data, 3, []int{2, 2}, []int{8, -2})).Set(3, 0, 1)
	assert.Equal(t, []int32{0, 3, 0, 0, 1, 0, 0, 0, 0, 2, 0, 0}, data)

	v := vector(data...)
	require.NoError(t, errors.Join(v.Free(), v.Free()))
	assert.Equal(t, data, values(t, v), "Free does nothing for a slice")

	refused(t, errOf(view.Of(data, 2, 5)), shape.ErrMismatch, "[2,5]", "12")
	refused(t, errOf(view.Over(data, 8, 5)), view.ErrTooSmall, "52 bytes", "48")
	refused(t, errOf(view.Over(data, 13, 0)), view.ErrTooSmall, "offset 13")
	refused(t, errOf(view.Over(data, -1, 2)), shape.ErrRange, "-1")
	refused(t, errOf(view.Over(data, math.MaxInt/2, 2)), shape.ErrOverflow)
	refused(t, errOf(view.Strided(data, 0, []int{5}, []int{1 << 62})), shape.ErrOverflow)
	refused(t, errOf(view.Strided(data, 0, []int{1 << 62}, []int{0})), shape.ErrOverflow)
	refused(t, errOf(vector[int32](1).Broadcast(1<<62)), shape.ErrOverflow, "4611686018427387904 int32")
}

func TestEmptyViewsAreValidEverywhere(t *testing.T) {
	a := newArena(t)
	for _, dims := range [][]int{{0, 16}, {1, 8, 0, 128}} {
		for _, v := range []view.View[float32]{
			view.Must(view.New[float32](a, dims...)),
			view.Must(view.Of[float32](nil, dims...)),
			view.Must(view.Over(make([]float32, 4), 4, dims...)),
			view.Must(view.As[float32](view.Must(view.Wrap(view.Memory{}, dtype.F32, dims...)))),
		} {
			v = view.Must(v.Slice(1, 2, 5))
			assert.True(t, v.IsContiguous())
			assert.Empty(t, view.Must(v.Data()))
			assert.Empty(t, values(t, v))
			assert.Empty(t, written(t, v))
			assert.Zero(t, view.Must(v.Tensor().Address()))
			assert.Zero(t, view.Must(v.Tensor().Pointer()))
			assert.NoError(t, errors.Join(v.Fill(1), view.Copy(v, view.Must(v.Clone(a))), v.Free()))
		}
	}
	assert.Equal(t, []float32{0}, values(t, view.Must(view.New[float32](a))), "a scalar has one element")
}

func TestAsKeepsTheDType(t *testing.T) {
	half := view.Must(view.NewTensor(newArena(t), dtype.F16, 4))
	assert.Equal(t, half, view.Must(view.As[dtype.Float16](half)).Tensor())
	refused(t, errOf(view.As[float32](half)), view.ErrDType, "float16[4]", "float32")
	refused(t, errOf(view.As[dtype.BFloat16](half)), view.ErrDType, "bfloat16")
	refused(t, errOf(view.As[uint16](half)), view.ErrDType, "uint16")
	assert.False(t, reflect.TypeFor[view.View[int8]]().ConvertibleTo(reflect.TypeFor[view.View[float64]]()))
	refused(t, panicOf(func() { view.Must(view.As[bool](half)) }), view.ErrDType)
}
