package cuda

import (
	"path/filepath"
	"syscall"

	"golang.org/x/sys/windows"
)

const libraryName = "nvcuda.dll"

// openLibrary never searches the working directory or PATH, where anyone could have put a library of that name.
func openLibrary(path string) (uintptr, error) {
	if path != libraryName {
		var err error
		if path, err = filepath.Abs(path); err != nil {
			return 0, err
		}
	}
	library, err := windows.LoadLibraryEx(path, 0, windows.LOAD_LIBRARY_SEARCH_SYSTEM32)
	return uintptr(library), err
}

func lookUp(library uintptr, name string) (uintptr, error) {
	return windows.GetProcAddress(windows.Handle(library), name)
}

func invoke(fn uintptr, args []uintptr) uintptr {
	result, _, _ := syscall.SyscallN(fn, args...)
	return result
}
