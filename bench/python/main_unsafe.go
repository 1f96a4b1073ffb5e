// Command python is a C shared library that lets peers.py time view.Convert on PyTorch's own buffers.
package main

import "C"

import (
	"errors"
	"fmt"
	"os"
	"time"
	"unsafe"

	"github.com/tensormem/tensormem/interop/dlpack"
	"github.com/tensormem/tensormem/view"
)

func main() {}

// timeCopies takes over two DLPack descriptors, and returns the seconds that so many copies took on one thread, or -1.
// If there are channels, each index of axis 1 has a scale and an offset.
//
//export timeCopies
func timeCopies(to, from unsafe.Pointer, times C.int, scale, offset *float32, channels C.int) C.double {
	view.SetThreads(1)
	dst, dstErr := dlpack.Import(to)
	src, srcErr := dlpack.Import(from)
	err := errors.Join(dstErr, srcErr)
	var options []view.Option
	if channels > 0 {
		options = append(options, view.Affine(1, unsafe.Slice(scale, channels), unsafe.Slice(offset, channels)))
	}
	start := time.Now()
	for k := 0; k < int(times) && err == nil; k++ {
		err = view.Convert(dst, src, options...)
	}
	took := time.Since(start)
	if err := errors.Join(err, dst.Free(), src.Free()); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return -1
	}
	return C.double(took.Seconds())
}
