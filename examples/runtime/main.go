// Runtime is the smallest tensor runtime that stands on tensormem. It has an allocator of its own, a kernel of its own, and
// separate streams for copying and computing. It runs on the emulated device, where a Go function stands for the kernel.
package main

import (
	"errors"
	"fmt"
	"log"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/hostdev"
	"github.com/tensormem/tensormem/pinned"
	"github.com/tensormem/tensormem/view"
)

// capped is an allocator with a policy of the runtime's own: no tensor may be larger than most bytes.
type capped struct {
	from view.Allocator
	most int
}

func (c capped) Allocate(size int) (view.Buffer, error) {
	if size > c.most {
		return view.Buffer{}, fmt.Errorf("a tensor of %d bytes exceeds %d: %w", size, c.most, arena.ErrNoMemory)
	}
	return c.from.Allocate(size)
}

type runtime struct {
	dev           *hostdev.Device
	copy, compute *hostdev.Stream
	host, device  *arena.Scope // the tensors of one request
}

func newRuntime(dev *hostdev.Device) (*runtime, error) {
	pin, err := pinned.New(dev, arena.Options{Name: "requests", Reserve: 1 << 20})
	if err != nil {
		return nil, err
	}
	r := &runtime{dev: dev, host: arena.NewScope(pin), device: arena.NewScope(capped{dev, 64 << 20})}
	if r.copy, err = dev.NewStream(); err != nil {
		return nil, err
	}
	r.compute, err = dev.NewStream() // or dev.BorrowStream, for a CUstream that the runtime has already
	return r, err
}

// double queues the kernel y = 2x.
func (r *runtime) double(y, x view.View[uint32]) error {
	return r.compute.Run([]view.Tensor{x.Tensor()}, []view.Tensor{y.Tensor()}, func(l hostdev.Launch) error {
		// On a GPU: cuLaunchKernel on l.Stream, with l.Reads[0] and l.Writes[0] as its arguments.
		emulator := r.dev.Emulator()
		in, inErr := hostdev.KernelView(emulator, x)
		out, outErr := hostdev.KernelView(emulator, y)
		if err := errors.Join(inErr, outErr); err != nil {
			return err
		}
		return emulator.Kernel(l, func() {
			for k := range in.Len() {
				out.Set(2*in.At(k), k)
			}
		})
	})
}

// serve runs one request. Nothing in it synchronises: the tensors order the two streams, and the host after them.
func (r *runtime) serve(request []uint32) (answer string, err error) {
	defer func() { err = errors.Join(err, r.host.Reset(), r.device.Reset()) }()
	in, err := view.Of(request, -1)
	if err != nil {
		return "", err
	}
	x, xErr := view.Uninit[uint32](r.device, in.Len())
	y, yErr := view.Uninit[uint32](r.device, in.Len())
	out, outErr := view.Uninit[uint32](r.host, in.Len())
	if err := errors.Join(xErr, yErr, outErr); err != nil {
		return "", err
	}
	if err := hostdev.UploadAsync(r.copy, x, in); err != nil {
		return "", err
	}
	if err := r.double(y, x); err != nil {
		return "", err
	}
	if err := hostdev.DownloadAsync(r.copy, out, y); err != nil {
		return "", err
	}
	doubled, err := out.ConstData()
	return fmt.Sprint(doubled), err
}

func run() (err error) {
	dev, err := hostdev.OpenEmulated()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, dev.Close()) }()
	r, err := newRuntime(dev)
	if err != nil {
		return err
	}
	for _, request := range [][]uint32{{1, 2, 3}, {10, 20, 30, 40, 50}} {
		answer, err := r.serve(request)
		if err != nil {
			return err
		}
		fmt.Println(answer)
	}
	return nil
}

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}
