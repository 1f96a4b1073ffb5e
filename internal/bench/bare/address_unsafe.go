package bare

import "unsafe"

// address is for a word on the heap that the caller keeps reachable.
func address(p *uintptr) uintptr { return uintptr(unsafe.Pointer(p)) }
