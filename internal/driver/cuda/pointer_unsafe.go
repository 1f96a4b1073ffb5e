package cuda

import "unsafe"

type hostPointer = unsafe.Pointer

// at returns the address of something on the heap, which the caller keeps reachable while the driver uses it.
func at[T any](p *T) uintptr { return uintptr(unsafe.Pointer(p)) }
