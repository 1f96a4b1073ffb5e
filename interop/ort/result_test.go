package ort_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/interop/ort"
	"github.com/tensormem/tensormem/strtensor"
	"github.com/tensormem/tensormem/view"
)

func floats(t view.Tensor) []float32 { return values(view.Must(view.As[float32](t))) }

// result runs a model of one input and one output, which the runtime allocates on the host.
func result(t *testing.T, b *ort.Binding, x ort.Value) ort.Value {
	t.Helper()
	outputs := []ort.Value{ort.Result(view.Host)}
	require.NoError(t, b.RunContext(t.Context(), []ort.Value{x}, outputs))
	t.Cleanup(func() { _ = outputs[0].Free() }) // unless the test has
	return outputs[0]
}

func TestResultsOfUnknownShape(t *testing.T) {
	b := bind(t, unary(t, "NonZero", onnxF32, onnxI64), ort.Options{}, "x")
	outputs := []ort.Value{ort.Result(view.Host)}
	var results []view.Tensor
	for _, x := range [][]float32{{0, 5, 6}, {5, 0, 6}, {0, 0}, {1}} {
		require.NoError(t, b.RunContext(t.Context(), []ort.Value{ort.Tensor(vector(x...))}, outputs))
		results = append(results, outputs[0].Tensor())
	}
	require.NoError(t, b.Close())
	for k, want := range [][]int64{{1, 2}, {0, 2}, {}, {0}} {
		require.Equal(t, []int{1, len(want)}, results[k].Shape().Dims())
		require.Equal(t, want, view.Must(view.Must(view.As[int64](results[k])).Data()), "no later run has reused the memory")
		require.NoError(t, results[k].Free())
		require.ErrorIs(t, results[k].Err(), view.ErrFreed)
	}
}

func TestResultOfRankZero(t *testing.T) {
	y := result(t, bind(t, unary(t, "Size", onnxF32, onnxI64), ort.Options{}, "x"), ort.Tensor(vector(1, 2, 3)))
	require.EqualValues(t, 3, view.Must(view.As[int64](y.Tensor())).At())
}

// Inside a graph, these operators answer with their input's memory.
func TestResultsHaveMemoryOfTheirOwn(t *testing.T) {
	for _, op := range []string{"Identity", "Flatten", "Squeeze", "Dropout"} {
		x := vector(1, 2)
		y := result(t, bind(t, unary(t, op, onnxF32, onnxF32), ort.Options{}, "x"), ort.Tensor(x))
		require.NoError(t, x.Fill(9))
		require.Equal(t, []float32{1, 2}, floats(y.Tensor()), op)
	}

	b := bind(t, newSession(t, output(onnxF32), constant(5, 6)), ort.Options{})
	for range 2 {
		outputs := []ort.Value{ort.Result(view.Host)}
		require.NoError(t, b.RunContext(t.Context(), nil, outputs))
		require.Equal(t, []float32{5, 6}, floats(outputs[0].Tensor()))
		require.NoError(t, outputs[0].Tensor().Fill(0))
		require.NoError(t, outputs[0].Free())
	}
}

func TestResultsBesidePreallocatedOutputs(t *testing.T) {
	session := newSession(t, input("x", onnxF32), namedOutput("neg", onnxF32), namedOutput("abs", onnxF32),
		node("Neg", "neg", []string{"x"}), node("Abs", "abs", []string{"x"}))
	b := view.Must(ort.Bind(session, []string{"x"}, []string{"abs", "neg"}, ort.Options{}))
	defer b.Close()
	for k := range 4 {
		own := vector(0, 0)
		outputs := []ort.Value{ort.Result(view.Host), ort.Result(view.Host)}
		outputs[k%2] = ort.Tensor(own)
		require.NoError(t, b.RunContext(t.Context(), []ort.Value{ort.Tensor(vector(-1, 2))}, outputs))
		require.Equal(t, []float32{1, 2}, floats(outputs[0].Tensor()))
		require.Equal(t, []float32{1, -2}, floats(outputs[1].Tensor()))
		require.Equal(t, floats(outputs[k%2].Tensor()), values(own))
		require.NoError(t, outputs[1-k%2].Free())
	}
}

func TestResultsAreAllOrNone(t *testing.T) {
	sequence := message(12, text(1, "list"), message(2, message(4, message(1, message(1, number(1, onnxF32))))))
	session := newSession(t, input("x", onnxF32), output(onnxF32), sequence,
		node("Neg", "y", []string{"x"}), node("SequenceConstruct", "list", []string{"x"}))
	b := view.Must(ort.Bind(session, []string{"x"}, []string{"y", "list"}, ort.Options{}))
	defer b.Close()
	outputs := []ort.Value{ort.Result(view.Host), ort.Result(view.Host)}
	require.ErrorContains(t, b.RunContext(t.Context(), []ort.Value{ort.Tensor(vector(1))}, outputs), `output "list": it is a sequence`)
	require.Equal(t, ort.Result(view.Host), outputs[0])
}

func TestResultRefusals(t *testing.T) {
	b, x := negation(t, ort.Options{}), []ort.Value{ort.Tensor(vector(1))}
	require.ErrorIs(t, b.RunContext(t.Context(), x, []ort.Value{ort.Result(view.Pinned)}), view.ErrLocation)
	require.ErrorIs(t, b.RunContext(t.Context(), x, []ort.Value{ort.Result(99)}), view.ErrLocation)
	require.ErrorContains(t, b.RunContext(t.Context(), []ort.Value{ort.Result(view.Host)}, x), `input "x"`)
	require.ErrorContains(t, b.RunContext(t.Context(), x, []ort.Value{{}}), `output "y"`)

	tooDeep := newSession(t, input("x", onnxI64), output(onnxF32), node("ConstantOfShape", "y", []string{"x"}))
	dims := view.Must(view.Of(slices.Repeat([]int64{1}, 13), 13))
	require.ErrorContains(t, bind(t, tooDeep, ort.Options{}, "x").RunContext(t.Context(), []ort.Value{ort.Tensor(dims)}, []ort.Value{ort.Result(view.Host)}), "13")
}

func newStrings(t *testing.T, elements []string, dims ...int) strtensor.Tensor {
	return view.Must(strtensor.New(newArena(t), elements, dims...))
}

func TestStrings(t *testing.T) {
	b := bind(t, unary(t, "Identity", onnxString, onnxString), ort.Options{}, "x")
	for _, x := range []strtensor.Tensor{
		newStrings(t, []string{"a\x00b", "", "żółć 大", "a string too long to lie inside a C++ string"}, 2, 2),
		view.Must(newStrings(t, []string{"no", "yes", "too", "no"}, 4).Slice(0, 1, 3)),
		newStrings(t, []string{"rank 0"}),
		newStrings(t, []string{"", ""}, 2),
		newStrings(t, nil, 0, 3),
	} {
		once := result(t, b, ort.Strings(x))
		for _, y := range []strtensor.Tensor{once.Strings(), result(t, b, once).Strings()} {
			require.Equal(t, x.Shape(), y.Shape())
			require.Equal(t, view.Must(x.Strings()), view.Must(y.Strings()))
		}
	}
}

func TestTheRuntimeReadsStrings(t *testing.T) {
	b := bind(t, unary(t, "Cast", onnxString, onnxF32, castTo(onnxF32)), ort.Options{}, "x")
	x, y := newStrings(t, []string{"1.5", "-20"}, 2), vector(0, 0)
	require.NoError(t, b.RunContext(t.Context(), []ort.Value{ort.Strings(x)}, []ort.Value{ort.Tensor(y)}))
	require.Equal(t, []float32{1.5, -20}, values(y))

	require.ErrorIs(t, b.RunContext(t.Context(), []ort.Value{ort.Strings(x)}, []ort.Value{ort.Strings(x)}), view.ErrDType)
	require.Error(t, b.RunContext(t.Context(), []ort.Value{ort.Strings(strtensor.Tensor{})}, []ort.Value{ort.Tensor(y)}))
	require.NoError(t, x.Free())
	require.ErrorIs(t, b.RunContext(t.Context(), []ort.Value{ort.Strings(x)}, []ort.Value{ort.Tensor(y)}), view.ErrFreed)

	toText := bind(t, unary(t, "Cast", onnxF32, onnxString, castTo(onnxString)), ort.Options{}, "x")
	require.Equal(t, []string{"1.5", "-20"}, view.Must(result(t, toText, ort.Tensor(y)).Strings().Strings()))
	require.Error(t, run(toText, y, view.Must(view.NewTensor(newArena(t), dtype.U8, 2))))
}
