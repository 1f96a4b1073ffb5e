package ort_test

import (
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	onnx "github.com/yalue/onnxruntime_go"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/hostdev"
	"github.com/tensormem/tensormem/interop/ort"
	"github.com/tensormem/tensormem/shape"
	"github.com/tensormem/tensormem/view"
)

func run[X, Y view.Operand](b *ort.Binding, x X, y Y) error {
	return b.Run([]view.Tensor{x.Tensor()}, []view.Tensor{y.Tensor()})
}

func vector(values ...float32) view.View[float32] { return view.Must(view.Of(values, len(values))) }

func values(v view.View[float32]) []float32 { return view.Must(v.ConstData()) }

func newArena(t testing.TB) *arena.Arena {
	a := view.Must(arena.New(arena.Options{}))
	t.Cleanup(func() { require.NoError(t, a.Close()) })
	return a
}

// The runtime's Cast reads and writes each dtype, so a wrong element type or bit layout gives other numbers.
func TestDTypes(t *testing.T) {
	a := newArena(t)
	for dt, element := range map[dtype.DType]uint64{
		dtype.F32: 1, dtype.U8: 2, dtype.I8: 3, dtype.U16: 4, dtype.I16: 5, dtype.I32: 6, dtype.I64: 7, dtype.Bool: 9,
		dtype.F16: 10, dtype.F64: 11, dtype.U32: 12, dtype.U64: 13, dtype.BF16: 16, dtype.F8E4M3: 17, dtype.F8E5M2: 19,
		dtype.F8E4M3FNUZ: 18, dtype.F8E5M2FNUZ: 20, dtype.U4: 21, dtype.I4: 22,
	} {
		t.Run(dt.String(), func(t *testing.T) {
			want := vector(0, 1, 2, 3, 6, 7)
			switch {
			case dt == dtype.Bool:
				want = vector(0, 1, 1, 0, 0, 1)
			case dt.IsFloat():
				want = vector(0, -1, 0.5, 1.75, -24, 224)
			}
			write := bind(t, unary(t, "Cast", onnxF32, element, castTo(element)), ort.Options{}, "x")
			read := bind(t, unary(t, "Cast", element, onnxF32, castTo(onnxF32)), ort.Options{}, "x")

			theirs, ours := view.Must(view.NewTensor(a, dt, 6)), view.Must(view.NewTensor(a, dt, 6))
			require.NoError(t, view.Convert(ours, want))
			require.NoError(t, run(write, want, theirs))
			require.Equal(t, view.Must(ours.ConstBytes()), view.Must(theirs.ConstBytes()))
			allocated := result(t, write, ort.Tensor(want)).Tensor()
			require.Equal(t, dt, allocated.DType())
			require.Equal(t, view.Must(ours.ConstBytes()), view.Must(allocated.ConstBytes()))
			got := view.Must(view.New[float32](a, 6))
			require.NoError(t, run(read, ours.ReadOnly(), got))
			require.Equal(t, values(want), values(got))

			require.NoError(t, run(read, view.Must(view.NewTensor(a, dt, 0, 4)), view.Must(view.New[float32](a, 0, 4))))
		})
	}
}

func TestWritesOnlyTheOutput(t *testing.T) {
	for _, op := range []string{"Abs", "Identity"} {
		memory := []float32{9, 1, 2, 9, 9, 9}
		b := bind(t, unary(t, op, onnxF32, onnxF32), ort.Options{}, "x")
		require.NoError(t, run(b, view.Must(view.Over(memory, 1, 2)), view.Must(view.Over(memory, 3, 2))))
		require.Equal(t, []float32{9, 1, 2, 1, 2, 9}, memory, op)
	}
}

func TestConstantOutput(t *testing.T) {
	constant := message(5, number(1, 2), number(2, onnxI64), number(7, 5), number(7, 6), text(8, "y"))
	b := bind(t, newSession(t, output(onnxI64), constant), ort.Options{})
	got := make([]int64, 3)
	require.NoError(t, b.Run(nil, []view.Tensor{view.Must(view.Over(got, 0, 2)).Tensor()}))
	require.Equal(t, []int64{5, 6, 0}, got)
	require.Error(t, b.Run(nil, []view.Tensor{view.Must(view.Of(got, 3)).Tensor()}))
}

func TestInputsMayShareMemory(t *testing.T) {
	session := newSession(t, input("a", onnxF32), input("b", onnxF32), output(onnxF32), node("Sub", "y", []string{"a", "b"}))
	b := bind(t, session, ort.Options{CacheSize: 1}, "b", "a") // each tensor evicts the one bound before it
	memory, y := []float32{1, 4, 9}, vector(0, 0)
	inputs := []view.Tensor{view.Must(view.Over(memory, 0, 2)).Tensor(), view.Must(view.Over(memory, 1, 2)).Tensor()}
	require.NoError(t, b.Run(inputs, []view.Tensor{y.Tensor()}))
	require.Equal(t, []float32{3, 5}, values(y))
}

func TestRefusals(t *testing.T) {
	a, b := newArena(t), negation(t, ort.Options{})
	dev := view.Must(hostdev.OpenEmulated())
	defer dev.Close()
	x, y := vector(1, 2).Tensor(), vector(7, 7)
	out := y.Tensor()
	freed := view.Must(view.NewTensor(a, dtype.F32, 2))
	require.NoError(t, freed.Free())
	odd := view.Must(view.Must(view.NewTensor(a, dtype.U8, 9)).Slice(0, 1, 9))
	misaligned := view.Must(view.Wrap(view.Memory{Pointer: view.Must(odd.Pointer()), Size: 8}, dtype.F32, 2))

	for name, c := range map[string]struct {
		x, y view.Tensor
		want error
		port string
	}{
		"stale input":  {freed, out, view.ErrFreed, `input "x"`},
		"stale output": {x, freed, view.ErrFreed, `output "y"`},
		"zero value":   {view.Tensor{}, out, shape.ErrInvalid, `input "x"`},
		"device":       {view.Must(view.NewTensor(dev, dtype.F32, 2)), out, view.ErrLocation, `input "x"`},
		"strided":      {view.Must(vector(1, 2, 3).Step(0, 2)).Tensor(), out, shape.ErrNeedsCopy, `input "x"`},
		"reversed":     {x, view.Must(out.Step(0, -1)), shape.ErrNeedsCopy, `output "y"`},
		"read-only":    {x, out.ReadOnly(), view.ErrReadOnly, `output "y"`},
		"in place":     {out, out, view.ErrOverlap, `output "y"`},
		"misaligned":   {misaligned, out, view.ErrAlignment, `input "x"`},
		"complex":      {view.Must(view.NewTensor(a, dtype.C64, 2)), out, view.ErrDType, `input "x"`},
	} {
		err := run(b, c.x, c.y)
		require.ErrorIs(t, err, c.want, name)
		require.ErrorContains(t, err, c.port, name)
	}
	require.ErrorContains(t, b.Run(nil, []view.Tensor{out}), "got 0 inputs and 1 outputs, for 1 and 1 names")
	require.ErrorContains(t, run(b, vector(1, 2, 3), y), "shape")
	require.ErrorContains(t, run(b, vector(1), y), "shape")
	require.ErrorContains(t, run(b, view.Must(view.New[int32](a, 2)), y), "data type")
	require.ErrorContains(t, run(b, x, view.Must(view.New[int32](a, 2))), "data type")
	require.Equal(t, []float32{7, 7}, values(y))

	require.NoError(t, run(b, x, y))
	require.Equal(t, []float32{-1, -2}, values(y))
	require.NoError(t, b.Close())
	require.ErrorIs(t, run(b, x, y), arena.ErrClosed)
	require.Zero(t, b.Stats().Cached)
}

func TestBindRefusals(t *testing.T) {
	session := unary(t, "Neg", onnxF32, onnxF32)
	for _, outputs := range [][]string{nil, {""}, {"y\x00z"}, {"y", "y"}, {"x"}} {
		_, err := ort.Bind(session, []string{"x"}, outputs, ort.Options{})
		require.ErrorIs(t, err, view.ErrInvalid, "%q", outputs)
	}
	_, err := ort.Bind(session, nil, []string{"y"}, ort.Options{CacheSize: -1})
	require.ErrorContains(t, err, "cache size -1")
	_, err = ort.Bind(session, nil, []string{"y"}, ort.Options{Graphs: 1})
	require.ErrorContains(t, err, "need Options.Stream")
	_, err = ort.Bind(new(onnx.DynamicAdvancedSession), nil, []string{"y"}, ort.Options{})
	require.ErrorIs(t, err, arena.ErrClosed)
	_, err = ort.Bind(nil, nil, []string{"y"}, ort.Options{})
	require.ErrorIs(t, err, view.ErrInvalid)
	misnamed := bind(t, session, ort.Options{}, "unknown")
	for range 2 {
		require.ErrorContains(t, run(misnamed, vector(1), vector(0)), "unknown")
	}
}

func TestNilZeroAndDestroyed(t *testing.T) {
	for _, b := range []*ort.Binding{nil, {}} {
		require.ErrorIs(t, run(b, vector(1), vector(0)), view.ErrInvalid)
		require.Zero(t, b.Stats())
		require.NoError(t, b.Close())
	}
	require.NoError(t, ort.Value{}.Free())

	session := unary(t, "Neg", onnxF32, onnxF32)
	b := bind(t, session, ort.Options{}, "x")
	destroy(t, session)
	require.ErrorContains(t, run(b, vector(1), vector(0)), "destroyed")
}

func TestOverlapAmongManyTensors(t *testing.T) {
	session := newSession(t, input("a", onnxF32), input("b", onnxF32), output(onnxF32), node("Neg", "y", []string{"b"}))
	b, memory := bind(t, session, ort.Options{}, "a", "b"), vector(make([]float32, 8)...).Tensor()
	for placing := range 8 * 8 * 8 {
		first, second, y := placing%8, placing/8%8, placing/64
		a := view.Must(memory.Slice(0, first, min(first+4, 8)))
		err := b.Run([]view.Tensor{a, view.Must(memory.Window(second, 1))}, []view.Tensor{view.Must(memory.Window(y, 1))})
		if y == second || first <= y && y < first+4 {
			require.ErrorIs(t, err, view.ErrOverlap)
			require.ErrorContains(t, err, `output "y"`)
		} else {
			require.NoError(t, err)
		}
	}
}

func TestScalars(t *testing.T) {
	a, b := newArena(t), negation(t, ort.Options{})
	x, y := view.Must(view.New[float32](a)), view.Must(view.New[float32](a))
	require.Error(t, run(b, view.Must(view.New[int64](a)), y))
	half := bind(t, unary(t, "Cast", 10, onnxF32, castTo(onnxF32)), ort.Options{}, "x")
	require.NoError(t, run(half, view.Must(view.Of([]dtype.Float16{dtype.NewFloat16(1.5)})), y))
	require.EqualValues(t, 1.5, y.At())
	require.Zero(t, testing.AllocsPerRun(5, func() {
		x.Set(x.At() + 1)
		if err := run(b, x, y); err != nil || y.At() != -x.At() {
			t.Fatal(err, x, y)
		}
	}))
}

func TestConcurrentRuns(t *testing.T) {
	session := unary(t, "Neg", onnxF32, onnxF32)
	bindings := []*ort.Binding{bind(t, session, ort.Options{CacheSize: 3}, "x"), bind(t, session, ort.Options{}, "x")}
	var group sync.WaitGroup
	for g := range 4 {
		group.Go(func() {
			for n := 1; n < 100; n++ {
				x, y := vector(slices.Repeat([]float32{float32(g)}, n)...), vector(make([]float32, n)...)
				assert.NoError(t, run(bindings[g%2], x, y))
				assert.Equal(t, slices.Repeat([]float32{float32(-g)}, n), values(y))
			}
		})
	}
	group.Wait()
}
