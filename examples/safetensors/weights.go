package main

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"runtime/debug"
	"slices"

	"github.com/nlpodyssey/safetensors"

	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/mapped"
	"github.com/tensormem/tensormem/view"
)

// prefix is the bytes that give the header's length.
const prefix = 8

var dtypes = map[safetensors.DType]dtype.DType{
	safetensors.BOOL: dtype.Bool,
	safetensors.I8:   dtype.I8, safetensors.I16: dtype.I16, safetensors.I32: dtype.I32, safetensors.I64: dtype.I64,
	safetensors.U8: dtype.U8, safetensors.U16: dtype.U16, safetensors.U32: dtype.U32, safetensors.U64: dtype.U64,
	safetensors.F16: dtype.F16, safetensors.BF16: dtype.BF16, safetensors.F32: dtype.F32, safetensors.F64: dtype.F64,
}

type weight struct {
	name   string
	tensor view.Tensor
}

// openWeights maps a file, and returns its tensors in the order of their bytes.
func openWeights(path string) (*mapped.File, []weight, error) {
	file, err := mapped.Open(path)
	if err != nil {
		return nil, nil, err
	}
	weights, err := readWeights(file)
	if err != nil {
		return nil, nil, errors.Join(fmt.Errorf("%q: %w", path, err), file.Close())
	}
	return file, weights, nil
}

func readWeights(file *mapped.File) (weights []weight, err error) {
	start, infos, err := parse(file)
	if err != nil {
		return nil, err
	}
	for name, info := range infos {
		dims := make([]int, len(info.Shape))
		for k, n := range info.Shape {
			if dims[k] = int(n); n > math.MaxInt {
				return nil, fmt.Errorf("tensor %q: the shape %d is too large", name, info.Shape)
			}
		}
		t, err := file.Tensor(int64(start+info.DataOffsets[0]), dtypes[info.DType], dims...)
		if err != nil {
			return nil, fmt.Errorf("tensor %q: %w", name, err)
		}
		weights = append(weights, weight{name, t})
	}
	slices.SortFunc(weights, func(a, b weight) int {
		return cmp.Or(cmp.Compare(infos[a.name].DataOffsets[0], infos[b.name].DataOffsets[0]), cmp.Compare(a.name, b.name))
	})
	return weights, nil
}

// parse returns the byte at which the data starts, and what is in it.
func parse(file *mapped.File) (start uint64, infos map[string]*safetensors.TensorInfo, err error) {
	whole, err := file.Tensor(0, dtype.U8, int(file.Size()))
	if err != nil {
		return 0, nil, err
	}
	raw, err := whole.ConstBytes()
	if err != nil {
		return 0, nil, err
	}
	// The parser wants the whole file as a slice, of which it reads only the header. That faults if the file shrinks meanwhile.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		cause := recover()
		if _, fault := cause.(interface{ Addr() uintptr }); fault {
			err = fmt.Errorf("the file was cut short while its header was read: %w", view.ErrFault)
		} else if cause != nil {
			panic(cause)
		}
	}()
	length, metadata, err := safetensors.ReadMetadata(raw)
	if err != nil {
		return 0, nil, explain(raw, err)
	}
	return prefix + length, metadata.Tensors(), nil
}
