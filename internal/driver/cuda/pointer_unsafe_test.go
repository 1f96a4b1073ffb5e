package cuda_test

import "unsafe"

type hostPointer = unsafe.Pointer

func pointer(b []byte) hostPointer { return unsafe.Pointer(&b[0]) }
