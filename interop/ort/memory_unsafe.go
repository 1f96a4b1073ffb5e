package ort

import (
	"reflect"
	"unsafe"

	onnx "github.com/yalue/onnxruntime_go"
)

// address is where b starts, or 0 if it is empty.
func address(b []byte) uintptr {
	if len(b) == 0 {
		return 0
	}
	return uintptr(unsafe.Pointer(&b[0]))
}

// privateData returns the field in which one of onnxruntime_go's values keeps its slice, or nil if this version has none.
func privateData[T onnx.TensorData](v onnx.Value) *[]T {
	field := reflect.ValueOf(v).Elem().FieldByName("data")
	if !field.IsValid() || field.Type() != reflect.TypeFor[[]T]() {
		return nil
	}
	return (*[]T)(field.Addr().UnsafePointer())
}

// forgetData keeps a cached value from holding Go memory back from the collector. The runtime has the address already,
// and uses it only in a run that holds a view of it.
func forgetData(t *onnx.CustomDataTensor) {
	if data := privateData[byte](t); data != nil {
		*data = nil
	}
}

// scalarBytes returns the memory that the runtime reads and writes for s, or nil if it cannot be found. Scalar.Set is no
// way to change it: that replaces the slice, and leaves the runtime with the old one.
func scalarBytes[T onnx.TensorData](s *onnx.Scalar[T]) []byte {
	data := privateData[T](s)
	if data == nil {
		return nil
	}
	first := &(*data)[0]
	return unsafe.Slice((*byte)(unsafe.Pointer(first)), unsafe.Sizeof(*first))
}
