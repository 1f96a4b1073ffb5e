package cuda

import (
	"runtime"

	"github.com/ebitengine/purego"
)

const libraryName = "libcuda.so.1"

func openLibrary(path string) (uintptr, error) {
	// The reason for a failure is kept per thread, and fetched by a second call.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	return purego.Dlopen(path, purego.RTLD_NOW|purego.RTLD_LOCAL)
}

func lookUp(library uintptr, name string) (uintptr, error) { return purego.Dlsym(library, name) }

func invoke(fn uintptr, args []uintptr) uintptr {
	result, _, _ := purego.SyscallN(fn, args...)
	return result
}
