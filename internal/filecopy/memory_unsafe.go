package filecopy

import "unsafe"

type pointer = unsafe.Pointer

func start(b []byte) pointer { return pointer(unsafe.SliceData(b)) }

func address(b []byte) uintptr { return uintptr(start(b)) }

// offsetOf returns the position in the file of an address in its mapping.
func (f *File) offsetOf(p pointer) int { return int(uintptr(p) - address(f.bytes)) }

// bytesAt returns size bytes, which the caller's buffer has, from offset bytes after p.
func bytesAt(p pointer, offset, size int) []byte {
	return unsafe.Slice((*byte)(unsafe.Add(p, offset)), size)
}
