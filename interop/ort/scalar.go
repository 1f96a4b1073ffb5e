package ort

import (
	"errors"
	"fmt"

	onnx "github.com/yalue/onnxruntime_go"

	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/view"
)

// scalar is a port's value of rank 0, which has memory of its own. The zero value has none yet.
type scalar struct {
	resolved
	dtype dtype.DType
	bytes []byte
}

var scalarMakers = map[dtype.DType]func() (scalar, error){
	dtype.Bool: newScalar[bool],
	dtype.I8:   newScalar[int8],
	dtype.I16:  newScalar[int16],
	dtype.I32:  newScalar[int32],
	dtype.I64:  newScalar[int64],
	dtype.U8:   newScalar[uint8],
	dtype.U16:  newScalar[uint16],
	dtype.U32:  newScalar[uint32],
	dtype.U64:  newScalar[uint64],
	dtype.F32:  newScalar[float32],
	dtype.F64:  newScalar[float64],
}

func newScalar[T onnx.TensorData]() (scalar, error) {
	var zero T
	s, err := onnx.NewScalar(zero)
	if err != nil {
		return scalar{}, err
	}
	bytes := scalarBytes(s)
	if bytes == nil {
		return scalar{}, errors.Join(errors.New("this version of onnxruntime_go hides a scalar's memory; v1.27.0 works"), s.Destroy())
	}
	return scalar{resolved: resolve(s), bytes: bytes}, nil
}

// load returns a value that has a copy of the element in data.
func (s *scalar) load(dt dtype.DType, data []byte) (onnx.Value, error) {
	if s.dtype != dt {
		maker := scalarMakers[dt]
		if maker == nil {
			return nil, fmt.Errorf("onnxruntime_go has no %s tensors of rank 0: %w", dt, view.ErrDType)
		}
		err := s.close()
		if err == nil {
			*s, err = maker()
		}
		if err != nil {
			return nil, err
		}
		s.dtype = dt
	}
	copy(s.bytes, data)
	return &s.resolved, nil
}

func (s *scalar) close() error {
	value := s.Value
	if *s = (scalar{}); value == nil {
		return nil
	}
	return value.Destroy()
}
