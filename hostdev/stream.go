package hostdev

import (
	"context"

	"github.com/tensormem/tensormem/internal/driver"
	"github.com/tensormem/tensormem/internal/engine"
	"github.com/tensormem/tensormem/internal/mem"
)

// Stream is a queue of work on one device, which runs in order. It is safe for concurrent use.
type Stream struct {
	device *Device
	queue  *engine.Queue
}

// NewStream makes a stream. It is not ordered with CUDA's default stream.
func (d *Device) NewStream() (*Stream, error) {
	q, err := d.engine.NewQueue()
	return d.stream("new stream", q, err)
}

// BorrowStream queues work on another library's CUstream, which must be of the device's context and outlive the result.
// 0 is the default stream. Close leaves the CUstream alive. The per-thread stream is refused, and so is any use during a
// graph capture.
func (d *Device) BorrowStream(handle uintptr) (*Stream, error) {
	q, err := d.engine.BorrowQueue(driver.Stream(handle))
	return d.stream("borrow stream", q, err)
}

func (d *Device) stream(op string, q *engine.Queue, err error) (*Stream, error) {
	s := &Stream{d, q}
	if err == nil {
		err = d.adopt(s)
	}
	if err != nil {
		return nil, failed(op, err)
	}
	return s, nil
}

// Device is the stream's device.
func (s *Stream) Device() *Device { return s.device }

// Handle is the CUstream, valid until Close. Work queued on it directly is ordered with this stream's, but nothing else knows
// which memory it uses: prefer [Stream.Run].
func (s *Stream) Handle() uintptr { return uintptr(s.queue.Expose()) }

// StreamStats counts what a stream has queued.
type StreamStats struct {
	Uploaded   int64 // bytes from host to device
	Downloaded int64 // bytes from device to host
	Copied     int64 // bytes from device to device
	Staged     int64 // of those uploaded and downloaded, the bytes that went through staging
	Calls      int64 // copy calls of the driver; a batch is one
	Fills      int64 // fill calls of the driver
}

// Stats returns the stream's counts.
func (s *Stream) Stats() StreamStats { return StreamStats(s.queue.Counts()) }

// Sync waits for everything queued so far. If ctx ends first it returns ctx's error, and the work goes on: its memory stays
// busy, and checked access still waits for it.
func (s *Stream) Sync(ctx context.Context) error {
	f, err := s.queue.Mark()
	if err == nil {
		err = engine.Wait(ctx, f)
	}
	return failed("sync", err)
}

// Close waits for the stream's work and destroys it. Closing again does nothing.
func (s *Stream) Close() error {
	err := s.queue.Close()
	s.device.forget(s)
	return failed("close stream", err)
}

// Event is a point in a stream. It is a plain value that needs no closing, and stays valid after its stream is closed. The
// zero value has happened already.
type Event struct{ fence mem.Fence }

// Record returns an event that happens when everything queued so far has finished.
func (s *Stream) Record() (Event, error) {
	f, err := s.queue.Mark()
	return Event{f}, failed("record", err)
}

// After makes the stream's later work wait for e, which may be another device's, without making the caller wait. Transfers and
// [Stream.Run] order themselves; this is for work that they cannot see.
func (s *Stream) After(e Event) error { return failed("wait for event", s.queue.After(e.fence)) }

// Done reports whether the event has happened, without waiting.
func (e Event) Done() (bool, error) {
	done, err := engine.Done(e.fence)
	return done, failed("query event", err)
}

// Wait returns when the event has happened, or with ctx's error if that ends first.
func (e Event) Wait(ctx context.Context) error {
	return failed("wait for event", engine.Wait(ctx, e.fence))
}
