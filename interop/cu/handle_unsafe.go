package cu

import (
	"unsafe"

	"gorgonia.org/cu"
)

// handle is a type of cu's whose one private field is the driver's handle.
type handle interface{ cu.CUContext | cu.Stream }

// These compile only while each type is exactly one word.
var (
	_ [unsafe.Sizeof(uintptr(0))]byte = [unsafe.Sizeof(cu.CUContext{})]byte{}
	_ [unsafe.Sizeof(uintptr(0))]byte = [unsafe.Sizeof(cu.Stream{})]byte{}
	_ [unsafe.Sizeof(uintptr(0))]byte = [unsafe.Sizeof(cu.DevicePtr(0))]byte{}
)

func handleOf[H handle](h H) uintptr { return *(*uintptr)(unsafe.Pointer(&h)) }

func fromHandle[H handle](word uintptr) (h H) {
	*(*uintptr)(unsafe.Pointer(&h)) = word
	return h
}

func devicePtrs(addresses []uintptr) []cu.DevicePtr {
	return unsafe.Slice((*cu.DevicePtr)(unsafe.SliceData(addresses)), len(addresses))
}
