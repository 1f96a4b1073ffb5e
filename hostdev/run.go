package hostdev

import (
	"fmt"

	"github.com/tensormem/tensormem/internal/engine"
	"github.com/tensormem/tensormem/shape"
	"github.com/tensormem/tensormem/view"
)

// Launch is what a function under [Stream.Run] queues its kernels with. The slices are valid only during the call.
type Launch struct {
	Context uintptr   // the CUcontext, which is current
	Stream  uintptr   // the CUstream
	Reads   []uintptr // for each tensor, the CUdeviceptr of the element whose index is all zeros; 0 if it is empty
	Writes  []uintptr
}

var errNoLaunch = fmt.Errorf("the function is nil: %w", shape.ErrInvalid)

// Run lets a runtime queue its own kernels on the stream. They may read the tensors in reads, and read and write those in writes,
// which must all be on the stream's device. Program order and deferred reuse then cover the kernels as they cover transfers.
//
// launch is called at once, on this goroutine, locked to its thread and with the context current. It must queue its work on
// this stream, and must not close it. Run does not wait for the work, and returns launch's error as it is. Whatever was queued
// before an error or a panic is still tracked.
func (s *Stream) Run(reads, writes []view.Tensor, launch func(Launch) error) error {
	if launch == nil {
		return failed("run", errNoLaunch)
	}
	var own error
	err := s.queue.Run(reads, writes, func(l engine.Launch) error {
		own = launch(Launch(l))
		return own
	})
	if own != nil {
		return own
	}
	return failed("run", err)
}
