package main

import (
	"unsafe"

	"gorgonia.org/cu"

	"github.com/tensormem/tensormem/hostdev"
	tmcu "github.com/tensormem/tensormem/interop/cu"
	"github.com/tensormem/tensormem/view"
)

// saxpy queues y += a*x, for contiguous views of equal length.
func saxpy(s *hostdev.Stream, kernel cu.Function, a float32, x, y view.View[float32]) error {
	const threads = 256
	n := uint64(x.Len())
	scale := [2]float32{a} // cu reads eight bytes of every parameter
	return tmcu.Run(s, []view.Tensor{x.Tensor()}, []view.Tensor{y.Tensor()}, func(l tmcu.Launch) error {
		params := []unsafe.Pointer{unsafe.Pointer(&l.Reads[0]), unsafe.Pointer(&l.Writes[0]), unsafe.Pointer(&scale), unsafe.Pointer(&n)}
		return kernel.Launch((x.Len()+threads-1)/threads, 1, 1, threads, 1, 1, 0, l.Stream, params)
	})
}
