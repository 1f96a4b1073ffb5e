package ort_test

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	onnx "github.com/yalue/onnxruntime_go"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/interop/ort"
	"github.com/tensormem/tensormem/view"
)

// published opens a model in the folder that TENSORMEM_ONNX_MODELS names. docs/interop.md says where to get them.
func published(t testing.TB, file string, inputs, outputs []string) (*onnx.DynamicAdvancedSession, *ort.Binding) {
	folder := os.Getenv("TENSORMEM_ONNX_MODELS")
	if folder == "" {
		t.Skip("TENSORMEM_ONNX_MODELS names no folder with " + file)
	}
	options := view.Must(onnx.NewSessionOptions())
	defer destroy(t, options)
	require.NoError(t, options.SetIntraOpNumThreads(1))
	session, err := onnx.NewDynamicAdvancedSession(filepath.Join(folder, file), inputs, outputs, options)
	require.NoError(t, err)
	t.Cleanup(func() { destroy(t, session) })
	b := view.Must(ort.Bind(session, inputs, outputs, ort.Options{}))
	t.Cleanup(func() { require.NoError(t, b.Close()) })
	return session, b
}

func plainTensor[T interface{ float32 | int32 | int64 }](t view.Tensor) onnx.Value {
	data := slices.Clone(view.Must(view.Must(view.As[T](t)).ConstData()))
	if t.Shape().Rank() == 0 {
		return view.Must(onnx.NewScalar(data[0]))
	}
	var dims onnx.Shape
	for _, n := range t.Shape().Dims() {
		dims = append(dims, int64(n))
	}
	return view.Must(onnx.NewTensor(dims, append(data, 0))) // it demands an element even of an empty tensor
}

// requireSameAsPlain runs copies of the inputs with onnxruntime_go alone, and compares the outputs exactly.
func requireSameAsPlain(t *testing.T, session *onnx.DynamicAdvancedSession, inputs, outputs []view.Tensor) {
	t.Helper()
	makers := map[dtype.DType]func(view.Tensor) onnx.Value{
		dtype.F32: plainTensor[float32], dtype.I32: plainTensor[int32], dtype.I64: plainTensor[int64],
	}
	in, out := make([]onnx.Value, len(inputs)), make([]onnx.Value, len(outputs))
	for k, x := range inputs {
		in[k] = makers[x.DType()](x)
	}
	require.NoError(t, session.Run(in, out))
	for k, y := range outputs {
		require.Equal(t, fmt.Sprint([]int64(out[k].GetShape())), fmt.Sprint(y.Shape().Dims()))
		require.Equal(t, out[k].(*onnx.Tensor[float32]).GetData(), floats(y))
	}
	for _, v := range slices.Concat(in, out) {
		destroy(t, v)
	}
}

func requireNoAllocations(t *testing.T, b *ort.Binding, inputs, outputs []view.Tensor) {
	t.Helper()
	require.Zero(t, testing.AllocsPerRun(10, func() {
		if err := b.Run(inputs, outputs); err != nil {
			t.Fatal(err)
		}
	}))
}

func zeros(a *arena.Arena, dims ...int) view.Tensor {
	return view.Must(view.NewTensor(a, dtype.F32, dims...))
}

// Silero VAD has an input of rank 0, and a state that each chunk of sound passes to the next.
func TestSileroVAD(t *testing.T) {
	session, b := published(t, "silero_vad.onnx", []string{"input", "state", "sr"}, []string{"output", "stateN"})
	const chunk = 64 + 512
	a := newArena(t)
	for _, batch := range []int{1, 3} {
		sound := view.Must(view.New[float32](a, batch, chunk))
		inputs := []view.Tensor{sound.Tensor(), zeros(a, 2, batch, 128), view.Must(view.Of([]int64{16000})).Tensor()}
		outputs := []view.Tensor{zeros(a, batch, 1), zeros(a, 2, batch, 128)}
		answers := map[float32]bool{}
		for step := range 50 {
			for k := range batch * chunk {
				at := float64(step*chunk + k)
				sound.Set(float32(math.Sin(at/20)*math.Sin(at/900)/2), k/chunk, k%chunk)
			}
			require.NoError(t, b.Run(inputs, outputs))
			requireSameAsPlain(t, session, inputs, outputs)
			answers[floats(outputs[0])[0]] = true
			inputs[1], outputs[1] = outputs[1], inputs[1]
		}
		require.Greater(t, len(answers), 25, "the answers depend on the sound")
		requireNoAllocations(t, b, inputs, outputs)
	}
}

// The tiny GPT-2 has a cache that starts empty and grows with each token.
func TestTinyGPT2(t *testing.T) {
	const layers, heads, width, vocabulary, batch, prompt = 5, 4, 8, 1000, 2, 4
	inputNames, outputNames := []string{"input_ids", "position_ids", "attention_mask"}, []string{"logits"}
	for layer := range layers {
		inputNames, outputNames = append(inputNames, fmt.Sprint("past_", layer)), append(outputNames, fmt.Sprint("present_", layer))
	}
	session, b := published(t, "past.onnx", inputNames, outputNames)
	a := newArena(t)
	past := slices.Repeat([]view.Tensor{zeros(a, 2, batch, heads, 0, width)}, layers)
	tokens := []int32{52, 195, 731, 7, 0, 98, 204, 999}
	for seen, n := 0, prompt; seen < 20; seen, n = seen+n, 1 {
		positions := make([]int32, batch*n)
		for k := range positions {
			positions[k] = int32(seen + k%n)
		}
		inputs := append([]view.Tensor{
			view.Must(view.Of(tokens, batch, n)).Tensor(),
			view.Must(view.Of(positions, batch, n)).Tensor(),
			view.Must(view.Of(slices.Repeat([]int32{1}, batch*(seen+n)), batch, seen+n)).Tensor(),
		}, past...)
		outputs := []view.Tensor{zeros(a, batch, n, vocabulary)}
		for range layers {
			outputs = append(outputs, zeros(a, 2, batch, heads, seen+n, width))
		}
		requireNoAllocations(t, b, inputs, outputs)
		requireSameAsPlain(t, session, inputs, outputs)

		// The same again with outputs that the runtime allocates, which are the next step's cache.
		in, out := make([]ort.Value, len(inputs)), slices.Repeat([]ort.Value{ort.Result(view.Host)}, len(outputs))
		for k, x := range inputs {
			in[k] = ort.Tensor(x)
		}
		require.NoError(t, b.RunContext(t.Context(), in, out))
		for k, y := range out {
			require.NoError(t, outputs[k].Free())
			outputs[k] = y.Tensor()
		}
		requireSameAsPlain(t, session, inputs, outputs)

		tokens = make([]int32, batch)
		for row := range tokens {
			logits := floats(view.Must(outputs[0].Window((row*n+n-1)*vocabulary, vocabulary)))
			tokens[row] = int32(slices.Index(logits, slices.Max(logits)))
		}
		require.NoError(t, outputs[0].Free())
		if seen > 0 {
			for _, layer := range past {
				require.NoError(t, layer.Free())
			}
		}
		past = outputs[1:]
	}
}
