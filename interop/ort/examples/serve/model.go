package main

import (
	"fmt"
	"slices"

	onnx "github.com/yalue/onnxruntime_go"

	"github.com/tensormem/tensormem/shape"
)

type model struct {
	session *onnx.DynamicAdvancedSession
	in, out operand
}

// operand is the model's input or output.
type operand struct {
	name string
	row  shape.Shape // without the batch axis
}

func (o operand) dims(n int) []int { return append([]int{n}, o.row.Dims()...) }

func loadModel(path string) (*model, error) {
	inputs, outputs, err := onnx.GetInputOutputInfo(path)
	if err != nil {
		return nil, err
	}
	m := new(model)
	if m.in, err = only(inputs); err != nil {
		return nil, fmt.Errorf("%s: inputs: %w", path, err)
	}
	if m.out, err = only(outputs); err != nil {
		return nil, fmt.Errorf("%s: outputs: %w", path, err)
	}
	m.session, err = onnx.NewDynamicAdvancedSession(path, []string{m.in.name}, []string{m.out.name}, nil)
	return m, err
}

func only(infos []onnx.InputOutputInfo) (operand, error) {
	if len(infos) != 1 {
		return operand{}, fmt.Errorf("there are %d, and this example takes one", len(infos))
	}
	info := infos[0]
	var dims []int
	for _, length := range info.Dimensions {
		dims = append(dims, int(length))
	}
	if info.DataType != onnx.TensorElementDataTypeFloat || len(dims) == 0 || dims[0] != -1 || slices.Contains(dims[1:], -1) {
		return operand{}, fmt.Errorf("%q is %s %v, and this example takes float32 with only the first axis dynamic", info.Name, info.DataType, dims)
	}
	row, err := shape.New(dims[1:]...)
	return operand{info.Name, row}, err
}

// runOnSlices runs a batch of n rows with onnxruntime_go alone.
func (m *model) runOnSlices(n int, request []float32) ([]float32, error) {
	var dims onnx.Shape
	for _, length := range m.in.dims(n) {
		dims = append(dims, int64(length))
	}
	in, err := onnx.NewTensor(dims, request)
	if err != nil {
		return nil, err
	}
	defer destroy(in)
	out := []onnx.Value{nil}
	if err := m.session.Run([]onnx.Value{in}, out); err != nil {
		return nil, err
	}
	defer destroy(out[0])
	return slices.Clone(out[0].(*onnx.Tensor[float32]).GetData()), nil
}

func (m *model) close() { destroy(m.session) }

func destroy(x interface{ Destroy() error }) { _ = x.Destroy() }
