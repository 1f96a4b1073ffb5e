package hostdev

import (
	"fmt"

	"github.com/tensormem/tensormem/internal/driver"
	"github.com/tensormem/tensormem/internal/tensor"
	"github.com/tensormem/tensormem/shape"
	"github.com/tensormem/tensormem/view"
)

// Option changes a transfer.
type Option uint8

// Convert lets the dtypes differ, and converts as [view.Convert] does while staging. The device's dtype is what crosses the
// bus. A value that cannot be converted is found before anything is written.
const Convert Option = 1

// Upload copies src, in host or pinned memory, to dst on the stream's device, and returns when the data has arrived. Their
// shapes must be equal, and so must their dtypes without [Convert].
func Upload[D view.Operand, S view.Source](s *Stream, dst D, src S, options ...Option) error {
	return transfer(s, driver.HostToDevice, &dst, &src, options, true)
}

// UploadAsync is [Upload], but returns once the copy is queued.
func UploadAsync[D view.Operand, S view.Source](s *Stream, dst D, src S, options ...Option) error {
	return transfer(s, driver.HostToDevice, &dst, &src, options, false)
}

// Download copies src, on the stream's device, to dst in host or pinned memory, and returns when the data has arrived.
func Download[D view.Operand, S view.Source](s *Stream, dst D, src S, options ...Option) error {
	return transfer(s, driver.DeviceToHost, &dst, &src, options, true)
}

// DownloadAsync is [Download], but returns once the copy is queued, unless it has to be staged. Checked access to dst waits for it.
// The CPU makes the tail of a padded source, so then the call first waits for earlier transfers on the tail's spans, and with
// [view.PadRepeat] for this one too.
func DownloadAsync[D view.Operand, S view.Source](s *Stream, dst D, src S, options ...Option) error {
	return transfer(s, driver.DeviceToHost, &dst, &src, options, false)
}

// Copy copies between device tensors, and returns when the data has arrived. One of them may be on another device than the
// stream, with or without peer access. If they overlap, the result is as if src had been copied elsewhere first.
//
// It launches no kernel, so it cannot convert, and a pair of layouts that no 3D copy describes takes many driver calls: one for
// each row of a transposition, and about 2*sqrt(n) for a reversal of n elements. An overlap takes a temporary from the device's
// arena, of the source's size, and a reversal one of about twice that. Where there is no room, a reversal takes n calls instead.
func Copy[D view.Operand, S view.Source](s *Stream, dst D, src S) error {
	return transfer(s, driver.DeviceToDevice, &dst, &src, nil, true)
}

// CopyAsync is [Copy], but returns once the copy is queued.
func CopyAsync[D view.Operand, S view.Source](s *Stream, dst D, src S) error {
	return transfer(s, driver.DeviceToDevice, &dst, &src, nil, false)
}

// ZeroAsync queues the zeroing of a tensor on the stream's device.
func ZeroAsync[D view.Operand](s *Stream, dst D) error {
	if s == nil {
		return failed("zero", errNoStream)
	}
	to := dst.Tensor()
	return failed("zero", s.queue.Zero((*tensor.Value)(&to)))
}

var directions = [...]string{driver.HostToDevice: "upload", driver.DeviceToHost: "download", driver.DeviceToDevice: "copy"}

var errNoStream = fmt.Errorf("the stream is nil: %w", shape.ErrInvalid)

func transfer[D view.Operand, S view.Source](s *Stream, direction driver.Direction, dst *D, src *S, options []Option, wait bool) error {
	to := (*dst).Tensor() // two statements, since one assignment would copy each value once more
	from := (*src).Padded()
	return s.transfer(direction, &to, &from, options, wait)
}

func (s *Stream) transfer(direction driver.Direction, dst *view.Tensor, src *view.Padded, options []Option, wait bool) error {
	if s == nil {
		return failed(directions[direction], errNoStream)
	}
	for _, o := range options {
		if o != Convert {
			return failed(directions[direction], fmt.Errorf("unknown option %d: %w", o, shape.ErrInvalid))
		}
	}
	last, err := s.queue.Transfer(direction, (*tensor.Value)(dst), (*tensor.Padded)(src), len(options) > 0)
	if err == nil && wait && last.Lane != nil {
		err = last.Lane.Wait(last.Seq)
	}
	if err != nil {
		return failed(directions[direction], err)
	}
	return nil
}
