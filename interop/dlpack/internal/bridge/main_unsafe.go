// Command bridge is a C shared library through which the tests let Python exchange tensors with package dlpack. A tensor
// is named by a handle. A function that fails returns 0 or NULL, and lastError says why.
package main

// #include <stdint.h>
import "C"

import (
	"encoding/json"
	"errors"
	"fmt"
	"runtime"
	"runtime/cgo"
	"unsafe"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/hostdev"
	"github.com/tensormem/tensormem/interop/dlpack"
	"github.com/tensormem/tensormem/pinned"
	"github.com/tensormem/tensormem/shape"
	"github.com/tensormem/tensormem/view"
)

var (
	host    = view.Must(arena.New(arena.Options{}))
	failure error
)

func main() {}

func tensor(handle C.uintptr_t) view.Tensor { return cgo.Handle(handle).Value().(view.Tensor) }

func handleOf(t view.Tensor, err error) C.uintptr_t {
	if failure = err; err != nil {
		return 0
	}
	return C.uintptr_t(cgo.NewHandle(t))
}

func status(err error) C.int {
	if failure = err; err != nil {
		return 0
	}
	return 1
}

// request asks for a layout over Count elements that hold 0, 1, 2, 3, 4, 0, 1...
type request struct {
	Memory        string // "arena", "go" or "pinned"
	DType         dtype.DType
	Count, Offset int
	Dims, Strides []int
	ReadOnly      bool
}

func (r *request) allocate() (view.Tensor, error) {
	switch r.Memory {
	case "go":
		size, _ := r.DType.Size(r.Count)
		return view.Must(view.Of(make([]byte, size), size)).Tensor().Reinterpret(r.DType)
	case "pinned":
		dev, err := hostdev.Open(0)
		if err != nil {
			return view.Tensor{}, err
		}
		return view.NewTensor(view.Must(pinned.New(dev, arena.Options{})), r.DType, r.Count)
	}
	return view.NewTensor(host, r.DType, r.Count)
}

func (r *request) build() (view.Tensor, error) {
	values := make([]complex128, r.Count)
	reals := make([]float64, r.Count)
	for k := range values {
		values[k], reals[k] = complex(float64(k%5), 0), float64(k%5)
	}
	source := view.Must(view.Of(reals, r.Count)).Tensor()
	if r.DType.IsComplex() {
		source = view.Must(view.Of(values, r.Count)).Tensor()
	}
	t, err := r.allocate()
	if err != nil {
		return t, err
	}
	l, err := shape.Strided(r.Offset, r.Dims, r.Strides)
	if err = errors.Join(err, view.Convert(t, source)); err != nil {
		return t, err
	}
	if r.ReadOnly {
		t = t.ReadOnly()
	}
	return view.FromBuffer(t.Buffer(), r.DType, l)
}

//export create
func create(text *C.char) C.uintptr_t {
	var r request
	if err := json.Unmarshal([]byte(C.GoString(text)), &r); err != nil {
		return handleOf(view.Tensor{}, err)
	}
	return handleOf(r.build())
}

func options(forTorch C.int) []dlpack.Option {
	if forTorch != 0 {
		return []dlpack.Option{dlpack.ForPyTorch()}
	}
	return nil
}

//export give
func give(handle C.uintptr_t, forTorch C.int) (managed unsafe.Pointer) {
	managed, failure = dlpack.Export(tensor(handle), options(forTorch)...)
	return managed
}

//export deviceType
func deviceType(handle C.uintptr_t, forTorch C.int) C.int {
	kind, _, err := dlpack.Device(tensor(handle), options(forTorch)...)
	failure = err
	return C.int(kind)
}

//export take
func take(managed unsafe.Pointer) C.uintptr_t { return handleOf(dlpack.Import(managed)) }

//export discard
func discard(managed unsafe.Pointer) { dlpack.Delete(managed) }

//export fill
func fill(handle C.uintptr_t, x C.double) C.int { return status(tensor(handle).Fill(float64(x))) }

// release frees the tensor, and collects whatever nothing pins.
//
//export release
func release(handle C.uintptr_t) C.int {
	err := tensor(handle).Free()
	cgo.Handle(handle).Delete()
	runtime.GC()
	return status(err)
}

// waiting is the bytes of the arena that are freed and still held.
//
//export waiting
func waiting() C.int64_t { return C.int64_t(host.Stats().Waiting) }

// describe returns JSON in memory from malloc. Complex values are pairs of parts.
//
//export describe
func describe(handle C.uintptr_t) *C.char {
	t := tensor(handle)
	values := make([]float64, t.Len())
	into := view.Must(view.Of(values, t.Shape().Dims()...)).Tensor()
	if t.DType().IsComplex() {
		values = make([]float64, 2*t.Len())
		pairs := view.Must(view.Must(view.Of(values, -1)).Tensor().Reinterpret(dtype.C128))
		into = view.Must(pairs.Reshape(t.Shape().Dims()...))
	}
	if failure = view.Convert(into, t); failure != nil {
		return nil
	}
	return C.CString(string(view.Must(json.Marshal(struct {
		DType    dtype.DType
		Dims     []int
		Address  uintptr
		ReadOnly bool
		Values   []float64
	}{t.DType(), append([]int{}, t.Shape().Dims()...), view.Must(t.Address()), t.IsReadOnly(), values}))))
}

//export lastError
func lastError() *C.char { return C.CString(fmt.Sprint(failure)) }
