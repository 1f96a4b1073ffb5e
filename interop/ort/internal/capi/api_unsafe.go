// Package capi calls ONNX Runtime's C API in the library that onnxruntime_go has loaded, for what that package does not
// offer: tensors over any address, outputs that are not copied, and run options together with a binding.
package capi

/*
#cgo linux LDFLAGS: -ldl
#cgo linux CFLAGS: -D_GNU_SOURCE

#include "capi.h"

#ifdef _WIN32
#include <windows.h>

static void *symbol(uintptr_t library, const char *name) { return (void *)GetProcAddress((HMODULE)library, name); }

static void keepLoaded(void *address) {
	HMODULE module;
	GetModuleHandleExA(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN, address, &module);
}
#else
#include <dlfcn.h>

static void *symbol(uintptr_t library, const char *name) { return dlsym((void *)library, name); }

static void keepLoaded(void *address) {
	Dl_info info;
	if (dladdr(address, &info)) dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
}
#endif

// findTable also keeps the library loaded for good, since a result may be freed after onnxruntime_go has closed it.
static const Table *findTable(uintptr_t library, uint32_t version) {
	typedef struct { const Table *(*get)(uint32_t); } Base;
	void *getBase = symbol(library, "OrtGetApiBase");
	if (!getBase) return NULL;
	keepLoaded(getBase);
	return ((const Base *(*)(void))getBase)()->get(version);
}
*/
import "C"

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"unsafe"

	onnx "github.com/yalue/onnxruntime_go"
)

const (
	apiVersion = 23 // the first that has every function in functions.h
	logErrors  = 3  // ORT_LOGGING_LEVEL_ERROR
)

// libraryHandle is the library that onnxruntime_go loaded. Searching by name could find another copy, or miss a renamed one.
//
//go:linkname libraryHandle github.com/yalue/onnxruntime_go.libraryHandle
var libraryHandle uintptr

var errVersion = errors.New("this version of onnxruntime_go keeps its handles elsewhere; v1.27.0 works")

// API is the runtime's functions, with a counted reference to its environment. While that lasts, the providers that own
// the memory of results stay loaded, even after onnx.DestroyEnvironment.
type API struct {
	table *C.Table
	env   *C.OrtEnv
	heap  *C.OrtAllocator // the default allocator
	users atomic.Int64
}

// Open returns an API with one reference.
func Open() (*API, error) {
	if !onnx.IsInitialized() {
		return nil, onnx.NotInitializedError
	}
	if libraryHandle == 0 || !knownLayout {
		return nil, errVersion
	}
	table := C.findTable(C.uintptr_t(libraryHandle), apiVersion)
	if table == nil {
		return nil, fmt.Errorf("runtime %s lacks version %d of the C API", onnx.GetVersion(), apiVersion)
	}
	a := &API{table: table}
	var heap *C.OrtAllocator
	if err := a.check(C.ortGetAllocatorWithDefaultOptions(table, &heap)); err != nil {
		return nil, err
	}
	// A process has one environment, so this adds a reference to onnxruntime_go's and ignores the arguments.
	var env *C.OrtEnv
	if err := a.check(C.ortCreateEnv(table, logErrors, NewName("tensormem").c(), &env)); err != nil {
		return nil, err
	}
	a.heap, a.env = heap, env
	a.users.Store(1)
	return a, nil
}

// Retain adds a reference.
func (a *API) Retain() { a.users.Add(1) }

// Release drops a reference.
func (a *API) Release() {
	if a.users.Add(-1) == 0 {
		C.ortReleaseEnv(a.table, a.env)
	}
}

// check turns a status into an error, and frees it.
func (a *API) check(status *C.OrtStatus) error {
	if status == nil {
		return nil
	}
	defer C.ortReleaseStatus(a.table, status)
	return errors.New(strings.TrimSpace(C.GoString(C.ortGetErrorMessage(a.table, status))))
}

// free returns memory to the default allocator, which cannot fail.
func (a *API) free(p unsafe.Pointer) { _ = a.check(C.ortAllocatorFree(a.table, a.heap, p)) }

// Name is a string in C's form.
type Name []byte

// NewName converts s, which must have no NUL.
func NewName(s string) Name { return append([]byte(s), 0) }

func (n Name) c() *C.char { return (*C.char)(unsafe.Pointer(&n[0])) }
