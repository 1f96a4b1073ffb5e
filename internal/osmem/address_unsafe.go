package osmem

import (
	"sync/atomic"
	"unsafe"
)

// address returns where b starts, for arithmetic and system calls.
func address(b []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(b))) }

// misalignment returns how many bytes past a multiple of unit b starts.
func misalignment(b []byte, unit int) int { return int(address(b) % uintptr(unit)) }

// dirty takes a write fault on the page that starts at b without changing it.
func dirty(b []byte) { atomic.AddUint32((*uint32)(unsafe.Pointer(&b[:4][0])), 0) }
