package emulated

import "unsafe"

type hostPointer = unsafe.Pointer

// bytesAt relies on Register's caller for the extent.
func bytesAt(p hostPointer, size int) []byte { return unsafe.Slice((*byte)(p), size) }

func pointerTo(b []byte) hostPointer { return unsafe.Pointer(&b[0]) }
