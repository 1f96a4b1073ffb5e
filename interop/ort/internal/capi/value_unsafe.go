package capi

/*
#include "capi.h"

// The address is an integer because it may be a device's.
static OrtStatus *tensorAt(const Table *table, const OrtMemoryInfo *m, uintptr_t address, size_t size, const int64_t *dims,
	size_t rank, ONNXTensorElementDataType type, OrtValue **out) {
	return ortCreateTensorWithDataAsOrtValue(table, m, (void *)address, size, dims, rank, type, out);
}

static OrtStatus *addressOf(const Table *table, OrtValue *v, uintptr_t *out) {
	void *data = NULL;
	OrtStatus *status = ortGetTensorMutableData(table, v, &data);
	*out = (uintptr_t)data;
	return status;
}

static void *hostPointer(uintptr_t address) { return (void *)address; }

// The runtime's FillStringTensor would end each string at its first NUL.
static OrtStatus *fillStrings(const Table *table, OrtValue *v, const char *text, const int64_t *offsets, size_t n) {
	for (size_t k = 0; k < n; k++) {
		size_t size = offsets[k + 1] - offsets[k];
		if (size == 0) continue;
		char *to;
		OrtStatus *status = ortGetResizedStringTensorElementBuffer(table, v, k, size, &to);
		if (status) return status;
		memcpy(to, text + offsets[k], size);
	}
	return NULL;
}
*/
import "C"

import (
	"cmp"
	"errors"
	"unsafe"

	"github.com/tensormem/tensormem/shape"
	"github.com/tensormem/tensormem/view"
)

// Element is an element type, by its number in onnx.proto.
type Element int

// String is the element type of text.
const String Element = 8

// Memory is an OrtMemoryInfo: a kind of memory on one device. The zero value is none.
type Memory struct {
	api *API
	c   *C.OrtMemoryInfo
}

// NewMemory describes host memory, or the pinned or device memory of a CUDA device.
func (a *API) NewMemory(where view.Location, ordinal int) (Memory, error) {
	const deviceAllocator, defaultType, cpuOutputType = 0, 0, -1 // OrtDeviceAllocator, OrtMemTypeDefault, OrtMemTypeCPUOutput
	name, memoryType := "Cuda", defaultType
	switch where {
	case view.Host:
		name, ordinal = "Cpu", 0
	case view.Pinned:
		name, memoryType = "CudaPinned", cpuOutputType
	}
	var m *C.OrtMemoryInfo
	err := a.check(C.ortCreateMemoryInfo(a.table, NewName(name).c(), deviceAllocator, C.int(ordinal), C.OrtMemType(memoryType), &m))
	return Memory{a, m}, err
}

// Exists reports whether m describes any memory.
func (m Memory) Exists() bool { return m.c != nil }

// Release frees the description, if there is one.
func (m Memory) Release() {
	if m.Exists() {
		C.ortReleaseMemoryInfo(m.api.table, m.c)
	}
}

// onDevice reports whether m is out of the host's reach. The runtime counts pinned memory as the GPU's.
func (a *API) onDevice(m *C.OrtMemoryInfo) bool {
	const cpu, hostAccessible = 0, 5 // OrtMemoryInfoDeviceType_CPU, OrtDeviceMemoryType_HOST_ACCESSIBLE
	var deviceType C.OrtMemoryInfoDeviceType
	C.ortMemoryInfoGetDeviceType(a.table, m, &deviceType)
	return deviceType != cpu && C.ortMemoryInfoGetDeviceMemType(a.table, m) != hostAccessible
}

// Value is a reference to an OrtValue.
type Value struct {
	api *API
	c   *C.OrtValue
}

func dimensions(s shape.Shape) (*C.int64_t, C.size_t) {
	dims := new([shape.MaxRank]C.int64_t)
	for axis := range s.Rank() {
		dims[axis] = C.int64_t(s.Dim(axis))
	}
	return &dims[0], C.size_t(s.Rank())
}

// Tensor returns a value over size bytes at an address. It does not keep them alive.
func (m Memory) Tensor(address uintptr, size int, e Element, s shape.Shape) (Value, error) {
	var v *C.OrtValue
	dims, rank := dimensions(s)
	err := m.api.check(C.tensorAt(m.api.table, m.c, C.uintptr_t(address), C.size_t(size), dims, rank, C.ONNXTensorElementDataType(e), &v))
	return Value{m.api, v}, err
}

// NewStrings returns a value with a copy of the text, which s.Len()+1 checked offsets divide.
func (a *API) NewStrings(text []byte, offsets []int64, s shape.Shape) (Value, error) {
	var c *C.OrtValue
	dims, rank := dimensions(s)
	if err := a.check(C.ortCreateTensorAsOrtValue(a.table, a.heap, dims, rank, C.ONNXTensorElementDataType(String), &c)); err != nil {
		return Value{}, err
	}
	v, start := Value{a, c}, (*C.char)(unsafe.Pointer(unsafe.SliceData(text)))
	if err := a.check(C.fillStrings(a.table, c, start, (*C.int64_t)(&offsets[0]), C.size_t(s.Len()))); err != nil {
		v.Release()
		return Value{}, err
	}
	return v, nil
}

// Release drops the reference.
func (v Value) Release() { C.ortReleaseValue(v.api.table, v.c) }

// ErrNoTensor is the error for a value of another kind.
var ErrNoTensor = errors.New("it is a sequence, a map or an absent optional, and only tensors are supported")

// Describe returns a tensor's element type and shape.
func (v Value) Describe() (Element, shape.Shape, error) {
	a := v.api
	var present, tensor C.int
	if err := cmp.Or(a.check(C.ortHasValue(a.table, v.c, &present)), a.check(C.ortIsTensor(a.table, v.c, &tensor))); err != nil {
		return 0, shape.Shape{}, err
	}
	if present == 0 || tensor == 0 {
		return 0, shape.Shape{}, ErrNoTensor
	}
	var info *C.OrtTensorTypeAndShapeInfo
	if err := a.check(C.ortGetTensorTypeAndShape(a.table, v.c, &info)); err != nil {
		return 0, shape.Shape{}, err
	}
	defer C.ortReleaseTensorTypeAndShapeInfo(a.table, info)
	var element C.ONNXTensorElementDataType
	var rank C.size_t
	if err := cmp.Or(a.check(C.ortGetTensorElementType(a.table, info, &element)), a.check(C.ortGetDimensionsCount(a.table, info, &rank))); err != nil {
		return 0, shape.Shape{}, err
	}
	lengths := make([]C.int64_t, rank)
	if err := a.check(C.ortGetDimensions(a.table, info, unsafe.SliceData(lengths), rank)); err != nil {
		return 0, shape.Shape{}, err
	}
	dims := make([]int, rank)
	for axis, n := range lengths {
		dims[axis] = int(n)
	}
	s, err := shape.New(dims...)
	return Element(element), s, err
}

// Data returns where a tensor's elements start, as device memory or else as host memory. The size is left to the caller.
func (v Value) Data() (view.Memory, error) {
	a := v.api
	var m *C.OrtMemoryInfo
	var address C.uintptr_t
	if err := cmp.Or(a.check(C.ortGetTensorMemoryInfo(a.table, v.c, &m)), a.check(C.addressOf(a.table, v.c, &address))); err != nil {
		return view.Memory{}, err
	}
	if a.onDevice(m) {
		return view.Memory{Location: view.Device, Address: uintptr(address)}, nil
	}
	return view.Memory{Location: view.Host, Pointer: C.hostPointer(address)}, nil
}

// Strings returns a copy of a tensor of n strings: the text end to end, and where each string starts.
func (v Value) Strings(n int) (text []byte, starts []uint64, err error) {
	if n == 0 {
		return nil, nil, nil
	}
	a := v.api
	var size C.size_t
	if err := a.check(C.ortGetStringTensorDataLength(a.table, v.c, &size)); err != nil {
		return nil, nil, err
	}
	text, starts = make([]byte, size), make([]uint64, n)
	first := (*C.size_t)(unsafe.Pointer(&starts[0]))
	return text, starts, a.check(C.ortGetStringTensorContent(a.table, v.c, unsafe.Pointer(unsafe.SliceData(text)), size, first, C.size_t(n)))
}
