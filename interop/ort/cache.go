package ort

import (
	"container/list"
	"fmt"

	onnx "github.com/yalue/onnxruntime_go"

	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/shape"
	"github.com/tensormem/tensormem/view"
)

var elementTypes = map[dtype.DType]onnx.TensorElementDataType{
	dtype.Bool:   onnx.TensorElementDataTypeBool,
	dtype.I4:     onnx.TensorElementDataTypeInt4,
	dtype.I8:     onnx.TensorElementDataTypeInt8,
	dtype.I16:    onnx.TensorElementDataTypeInt16,
	dtype.I32:    onnx.TensorElementDataTypeInt32,
	dtype.I64:    onnx.TensorElementDataTypeInt64,
	dtype.U4:     onnx.TensorElementDataTypeUint4,
	dtype.U8:     onnx.TensorElementDataTypeUint8,
	dtype.U16:    onnx.TensorElementDataTypeUint16,
	dtype.U32:    onnx.TensorElementDataTypeUint32,
	dtype.U64:    onnx.TensorElementDataTypeUint64,
	dtype.F8E4M3: onnx.TensorElementDataTypeFloat8E4M3FN,
	dtype.F8E5M2: onnx.TensorElementDataTypeFloat8E5M2,
	dtype.F16:    onnx.TensorElementDataTypeFloat16,
	dtype.BF16:   onnx.TensorElementDataTypeBFloat16,
	dtype.F32:    onnx.TensorElementDataTypeFloat,
	dtype.F64:    onnx.TensorElementDataTypeDouble,
}

// key is all that the runtime knows of a tensor, so a value made for one view serves any other with the same key.
type key struct {
	address uintptr
	dtype   dtype.DType
	shape   shape.Shape
}

// resolved is a value that answers GetInternals without the allocation that onnxruntime_go makes there.
type resolved struct {
	onnx.Value
	internals *onnx.ValueInternalData
}

func resolve(v onnx.Value) resolved { return resolved{v, v.GetInternals()} }

func (r *resolved) GetInternals() *onnx.ValueInternalData { return r.internals }

type entry struct {
	resolved
	key key
}

// cache keeps the most recently used values. The runtime takes its own reference to a value that is bound, so one may be
// evicted before the run that uses it.
type cache struct {
	limit        int
	entries      map[key]*list.Element
	recent       list.List // of *entry, newest first
	hits, misses int64
}

func (c *cache) init(limit int) { c.limit, c.entries = limit, map[key]*list.Element{} }

// value returns the value for k, whose memory is data.
func (c *cache) value(k key, data []byte) (onnx.Value, error) {
	if at := c.entries[k]; at != nil {
		c.hits++
		c.recent.MoveToFront(at)
		return at.Value.(*entry), nil
	}
	t, err := describe(k, data)
	if err != nil {
		return nil, err
	}
	e := &entry{resolve(t), k}
	c.misses++
	c.entries[k] = c.recent.PushFront(e)
	return e, c.shrink(c.limit)
}

func (c *cache) shrink(limit int) error {
	for len(c.entries) > limit {
		e := c.recent.Remove(c.recent.Back()).(*entry)
		delete(c.entries, e.key)
		if err := e.Destroy(); err != nil {
			return err
		}
	}
	return nil
}

// nothing is the memory of empty tensors, of which onnxruntime_go demands a byte.
var nothing [1]byte

func describe(k key, data []byte) (*onnx.CustomDataTensor, error) {
	element, ok := elementTypes[k.dtype]
	if !ok {
		return nil, fmt.Errorf("the runtime takes no tensors of %s: %w", k.dtype, view.ErrDType)
	}
	dims := make(onnx.Shape, k.shape.Rank())
	for axis := range dims {
		dims[axis] = int64(k.shape.Dim(axis))
	}
	if len(data) == 0 {
		data = nothing[:]
	}
	t, err := onnx.NewCustomDataTensor(dims, data, element)
	if err == nil {
		forgetData(t)
	}
	return t, err
}
