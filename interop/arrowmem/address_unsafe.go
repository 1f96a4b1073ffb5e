package arrowmem

import "unsafe"

// address is where b's memory starts, or 0 if it has none.
func address(b []byte) uintptr {
	if cap(b) == 0 {
		return 0
	}
	return uintptr(unsafe.Pointer(unsafe.SliceData(b)))
}
