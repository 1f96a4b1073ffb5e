package ort_test

import (
	"errors"
	"testing"

	onnx "github.com/yalue/onnxruntime_go"

	"github.com/tensormem/tensormem/interop/ort"
	"github.com/tensormem/tensormem/view"
)

// BenchmarkRequest times the work around a run, with a model that negates 64 numbers into a preallocated output.
func BenchmarkRequest(b *testing.B) {
	graph := model(input("x", onnxF32), output(onnxF32), node("Neg", "y", []string{"x"}))
	session := view.Must(onnx.NewDynamicAdvancedSessionWithONNXData(graph, []string{"x"}, []string{"y"}, nil))
	defer destroy(b, session)
	binding, in, out := bind(b, session, ort.Options{}, "x"), make([]float32, 64), make([]float32, 64)
	x, y, ctx := vector(in...), vector(out...), b.Context()
	for _, c := range []struct {
		name    string
		request func() error
	}{
		{"Run", func() error { return run(binding, x, y) }},
		{"RunContext", func() error { return binding.RunContext(ctx, []ort.Value{ort.Tensor(x)}, []ort.Value{ort.Tensor(y)}) }},
		{"onnxruntime_go", func() error {
			x, y := view.Must(onnx.NewTensor(onnx.Shape{64}, in)), view.Must(onnx.NewTensor(onnx.Shape{64}, out))
			return errors.Join(session.Run([]onnx.Value{x}, []onnx.Value{y}), x.Destroy(), y.Destroy())
		}},
	} {
		b.Run(c.name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if err := c.request(); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
