//go:build linux

package filecopy

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// pageCached reports whether the page that b starts with is in the page cache. b starts at a page of a file's mapping.
func pageCached(b []byte) (bool, error) {
	var state byte
	if _, _, errno := unix.Syscall(unix.SYS_MINCORE, address(b), 1, uintptr(unsafe.Pointer(&state))); errno != 0 {
		return false, errno
	}
	return state&1 != 0, nil
}
