package capi

// #include "capi.h"
import "C"

import (
	"strconv"
	"unsafe"

	onnx "github.com/yalue/onnxruntime_go"
)

// dynamicSession and advancedSession mirror onnxruntime_go's private fields. TestSessionLayout compares the two.
type (
	dynamicSession  struct{ s *advancedSession }
	advancedSession struct {
		ortSession *C.OrtSession
		_          [4][]uintptr
	}
)

const knownLayout = unsafe.Sizeof(onnx.DynamicAdvancedSession{}) == unsafe.Sizeof(dynamicSession{}) &&
	unsafe.Sizeof(onnx.AdvancedSession{}) == unsafe.Sizeof(advancedSession{})

// Session is an OrtSession.
type Session struct {
	api *API
	c   *C.OrtSession
}

// Session returns the runtime's session inside s, or false if s is the zero value or has been destroyed.
func (a *API) Session(s *onnx.DynamicAdvancedSession) (Session, bool) {
	inner := (*dynamicSession)(unsafe.Pointer(s)).s
	if inner == nil {
		return Session{}, false
	}
	return Session{a, inner.ortSession}, inner.ortSession != nil
}

// Allocates reports whether one of the session's providers has this kind of memory.
func (s Session) Allocates(m Memory) bool {
	var allocator *C.OrtAllocator
	if s.api.check(C.ortCreateAllocator(s.api.table, s.c, m.c, &allocator)) != nil {
		return false
	}
	C.ortReleaseAllocator(s.api.table, allocator)
	return true
}

// Port describes an input or output of a model.
type Port struct {
	OnDevice bool // whether the session's operators read or write it in device memory
	Strings  bool // for an output, whether it is a tensor of strings
}

// Ports describes the model's inputs or outputs, by name.
func (s Session) Ports(outputs bool) (map[string]Port, error) {
	a, t := s.api, s.api.table
	var n C.size_t
	var err error
	if outputs {
		err = a.check(C.ortSessionGetOutputCount(t, s.c, &n))
	} else {
		err = a.check(C.ortSessionGetInputCount(t, s.c, &n))
	}
	if err != nil || n == 0 {
		return nil, err
	}
	// The runtime cannot place every port, such as an output that is a constant. Those stay nil.
	places := make([]*C.OrtMemoryInfo, n)
	if outputs {
		_ = a.check(C.ortSessionGetMemoryInfoForOutputs(t, s.c, &places[0], n))
	} else {
		_ = a.check(C.ortSessionGetMemoryInfoForInputs(t, s.c, &places[0], n))
	}
	ports := make(map[string]Port, n)
	for k := range n {
		p := Port{OnDevice: places[k] != nil && a.onDevice(places[k])}
		var name *C.char
		if !outputs {
			err = a.check(C.ortSessionGetInputName(t, s.c, k, a.heap, &name))
		} else if p.Strings, err = s.givesStrings(k); err == nil {
			err = a.check(C.ortSessionGetOutputName(t, s.c, k, a.heap, &name))
		}
		if err != nil {
			return nil, err
		}
		ports[C.GoString(name)] = p
		a.free(unsafe.Pointer(name))
	}
	return ports, nil
}

func (s Session) givesStrings(output C.size_t) (bool, error) {
	a := s.api
	var info *C.OrtTypeInfo
	if err := a.check(C.ortSessionGetOutputTypeInfo(a.table, s.c, output, &info)); err != nil {
		return false, err
	}
	defer C.ortReleaseTypeInfo(a.table, info)
	var tensor *C.OrtTensorTypeAndShapeInfo
	if err := a.check(C.ortCastTypeInfoToTensorInfo(a.table, info, &tensor)); err != nil || tensor == nil {
		return false, err
	}
	var element C.ONNXTensorElementDataType
	err := a.check(C.ortGetTensorElementType(a.table, tensor, &element))
	return Element(element) == String, err
}

// Run returns when the providers have finished their work.
func (s Session) Run(b IO, o RunOptions) error {
	return s.api.check(C.ortRunWithBinding(s.api.table, s.c, o.c, b.c))
}

// IO is an OrtIoBinding. It takes its own reference to each value that is bound.
type IO struct {
	api *API
	c   *C.OrtIoBinding
}

// NewIO returns an empty binding.
func (s Session) NewIO() (IO, error) {
	var b *C.OrtIoBinding
	err := s.api.check(C.ortCreateIoBinding(s.api.table, s.c, &b))
	return IO{s.api, b}, err
}

// BindInput copies v at once if the session reads that input on another device.
func (b IO) BindInput(name Name, v Value) error {
	return b.api.check(C.ortBindInput(b.api.table, b.c, name.c(), v.c))
}

// BindOutput has the next run write to v.
func (b IO) BindOutput(name Name, v Value) error {
	return b.api.check(C.ortBindOutput(b.api.table, b.c, name.c(), v.c))
}

// PlaceOutput has the next run allocate the output in m.
func (b IO) PlaceOutput(name Name, m Memory) error {
	return b.api.check(C.ortBindOutputToDevice(b.api.table, b.c, name.c(), m.c))
}

// Outputs returns a new reference to every output, in the order in which they were first bound.
func (b IO) Outputs() ([]Value, error) {
	var list **C.OrtValue
	var n C.size_t
	if err := b.api.check(C.ortGetBoundOutputValues(b.api.table, b.c, b.api.heap, &list, &n)); err != nil {
		return nil, err
	}
	defer b.api.free(unsafe.Pointer(list))
	values := make([]Value, n)
	for k, v := range unsafe.Slice(list, n) {
		values[k] = Value{b.api, v}
	}
	return values, nil
}

// Clear drops the binding's references.
func (b IO) Clear() {
	C.ortClearBoundInputs(b.api.table, b.c)
	C.ortClearBoundOutputs(b.api.table, b.c)
}

// Release frees the binding.
func (b IO) Release() { C.ortReleaseIoBinding(b.api.table, b.c) }

// RunOptions is an OrtRunOptions.
type RunOptions struct {
	api *API
	c   *C.OrtRunOptions
}

// NoGraph is the graph id of a run that neither captures nor replays a CUDA graph.
const NoGraph = -1

// NewRunOptions returns options for runs that use the CUDA graph with this id, if the session has graphs on.
func (a *API) NewRunOptions(graph int) (RunOptions, error) {
	var c *C.OrtRunOptions
	if err := a.check(C.ortCreateRunOptions(a.table, &c)); err != nil {
		return RunOptions{}, err
	}
	o := RunOptions{a, c}
	if err := a.check(C.ortAddRunConfigEntry(a.table, c, NewName("gpu_graph_id").c(), NewName(strconv.Itoa(graph)).c())); err != nil {
		o.Release()
		return RunOptions{}, err
	}
	return o, nil
}

// Terminate makes a run with these options fail before its next operator. Any goroutine may call it.
func (o RunOptions) Terminate() { _ = o.api.check(C.ortRunOptionsSetTerminate(o.api.table, o.c)) }

// Resume undoes Terminate. Both only set a flag, and cannot fail.
func (o RunOptions) Resume() { _ = o.api.check(C.ortRunOptionsUnsetTerminate(o.api.table, o.c)) }

// Release frees the options.
func (o RunOptions) Release() { C.ortReleaseRunOptions(o.api.table, o.c) }
