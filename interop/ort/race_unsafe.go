//go:build race

package ort

import (
	"runtime"
	"unsafe"
)

// noteAccess tells the race detector of the runtime's reads and writes, which it cannot see.
func noteAccess(data []byte, write bool) {
	switch start := unsafe.Pointer(unsafe.SliceData(data)); {
	case len(data) == 0:
	case write:
		runtime.RaceWriteRange(start, len(data))
	default:
		runtime.RaceReadRange(start, len(data))
	}
}
