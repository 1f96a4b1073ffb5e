package hostdev

import (
	"fmt"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/internal/driver"
	"github.com/tensormem/tensormem/internal/driver/emulated"
)

// Emulator controls an emulated device, for tests. It is safe for concurrent use.
type Emulator struct {
	device  *Device
	context *emulated.Context
}

// Emulator returns the controls of a device from [OpenEmulated], or nil for any other.
func (d *Device) Emulator() *Emulator {
	if d.check() != nil {
		return nil
	}
	if context, ok := d.streams.Context().(*emulated.Context); ok {
		return &Emulator{d, context}
	}
	return nil
}

// Hold keeps one of the device's streams from starting anything until release is called, which may be done more than once.
// Whatever waits for the stream meanwhile, Close included, blocks.
func (e *Emulator) Hold(s *Stream) (release func()) { return e.context.Hold(s.queue.Handle()) }

// FailAllocation makes the nth allocation from now fail with [arena.ErrNoMemory], counting from 1; 0 cancels. It counts
// calls of [Device.Allocate] for more than 0 bytes, so it does not depend on what the device has reserved already.
func (e *Emulator) FailAllocation(nth int) { e.device.failIn.Store(int64(max(nth, 0))) }

// FailTransfer makes the nth copy or fill that the device is given from now fail, counting from 1; 0 cancels. These are the
// calls that [StreamStats] counts, and the zeroing of new tensors. The device stays usable.
func (e *Emulator) FailTransfer(nth int) { e.context.Fail(emulated.Transfer, nth, false) }

// Lose fails the device for good, as a crashed kernel would. Queued work never finishes, and errors match [ErrLost].
func (e *Emulator) Lose() { e.context.Lose() }

// Kernel queues a Go function in place of a kernel, from inside [Stream.Run]. It runs later, in stream order, on another
// goroutine, and reaches the device's memory through [Emulator.Memory].
func (e *Emulator) Kernel(l Launch, kernel func()) error {
	return failed("emulated kernel", e.context.Launch(driver.Stream(l.Stream), kernel))
}

// Memory returns size bytes of the device's memory itself, at an address from a [Launch]. Only a function that
// [Emulator.Kernel] queues may touch them.
func (e *Emulator) Memory(address uintptr, size int) ([]byte, error) {
	b, err := e.context.Bytes(address, size)
	return b, failed("emulated memory", err)
}

// injected counts an allocation towards FailAllocation.
func (d *Device) injected(size int) error {
	for size > 0 {
		left := d.failIn.Load()
		if left == 0 {
			break
		}
		if d.failIn.CompareAndSwap(left, left-1) {
			if left > 1 {
				break
			}
			return fmt.Errorf("%d bytes, refused by Emulator.FailAllocation: %w", size, arena.ErrNoMemory)
		}
	}
	return nil
}
