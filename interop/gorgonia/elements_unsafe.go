package gorgonia

import (
	"unsafe"

	"gorgonia.org/tensor"
)

// elements returns the memory of d, whose elements are of type T. Dense.Data would give a scalar by value.
func elements[T Element](d *tensor.Dense) []T {
	var x T
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(d.Raw))), uintptr(len(d.Raw))/unsafe.Sizeof(x))
}
