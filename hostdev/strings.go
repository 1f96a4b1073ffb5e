package hostdev

import (
	"cmp"
	"errors"

	"github.com/tensormem/tensormem/internal/driver"
	"github.com/tensormem/tensormem/internal/offsets"
	"github.com/tensormem/tensormem/strtensor"
	"github.com/tensormem/tensormem/view"
)

// UploadStrings copies src, on the host, to new memory from a, which is on the stream's device, and returns when it has arrived.
// Only src's own text and offsets move, whatever it was sliced from. The result has N+1 offsets that count from 0, in the dtype of
// src's, or none if it is empty. The caller frees it.
func UploadStrings(s *Stream, a view.Allocator, src strtensor.Tensor) (strtensor.Tensor, error) {
	return s.transferStrings(driver.HostToDevice, a, src)
}

// DownloadStrings is [UploadStrings] from the stream's device to host or pinned memory from a. The offsets come first, and are
// checked before any text is read.
func DownloadStrings(s *Stream, a view.Allocator, src strtensor.Tensor) (strtensor.Tensor, error) {
	return s.transferStrings(driver.DeviceToHost, a, src)
}

// CopyStrings is [UploadStrings] between devices, by the rules of [Copy]. The offsets go by way of the host, which checks them.
func CopyStrings(s *Stream, a view.Allocator, src strtensor.Tensor) (strtensor.Tensor, error) {
	return s.transferStrings(driver.DeviceToDevice, a, src)
}

func (s *Stream) transferStrings(direction driver.Direction, a view.Allocator, src strtensor.Tensor) (strtensor.Tensor, error) {
	t := stringTransfer{s, direction}
	dst, err := t.run(a, src)
	return dst, failed(directions[direction]+" strings", err)
}

type stringTransfer struct {
	stream    *Stream
	direction driver.Direction
}

func (t stringTransfer) run(a view.Allocator, src strtensor.Tensor) (dst strtensor.Tensor, err error) {
	if t.stream == nil {
		return dst, errNoStream
	}
	if err := src.Err(); err != nil {
		return dst, err
	}
	all, stored := src.Parts()
	count := src.Len() + 1
	if src.Len() == 0 {
		count, stored = 0, view.Must(stored.Slice(0, 0, 0))
	}
	readable, err := t.fetchOffsets(stored)
	if err != nil {
		return dst, err
	}
	bounds, text, err := offsets.Load(readable, src.Len(), all)
	if err != nil {
		return dst, err
	}

	toText, errText := view.UninitTensor(a, text.DType(), text.Len())
	toOffsets, errOffsets := view.UninitTensor(a, stored.DType(), count)
	if err = cmp.Or(errText, errOffsets); err == nil {
		from := text.Padded()
		err = transfer(t.stream, t.direction, &toText, &from, nil, true)
	}
	if err == nil {
		err = t.storeOffsets(toOffsets, view.Must(view.Over(bounds, 0, count)))
	}
	if err == nil {
		dst, err = strtensor.FromOffsets(toText, toOffsets, src.Shape().Dims()...)
	}
	if err != nil {
		return dst, errors.Join(err, toText.Free(), toOffsets.Free())
	}
	return dst, nil
}

// fetchOffsets returns the source's offsets where the host can read them.
func (t stringTransfer) fetchOffsets(src view.Tensor) (view.Tensor, error) {
	if t.direction == driver.HostToDevice {
		return src, nil
	}
	host, err := view.Must(view.Of(make([]byte, src.Size()), -1)).Tensor().Reinterpret(src.DType())
	if err != nil {
		return host, err
	}
	if t.direction == driver.DeviceToHost {
		return host, Download(t.stream, host, src)
	}
	return host, t.nearby(src, func(near view.Tensor) error {
		if err := CopyAsync(t.stream, near, src); err != nil {
			return err
		}
		return Download(t.stream, host, near)
	})
}

func (t stringTransfer) storeOffsets(dst view.Tensor, bounds view.View[int64]) error {
	if t.direction == driver.DeviceToHost {
		return view.Convert(dst, bounds)
	}
	if t.direction == driver.HostToDevice {
		return Upload(t.stream, dst, bounds, Convert)
	}
	return t.nearby(dst, func(near view.Tensor) error {
		if err := UploadAsync(t.stream, near, bounds, Convert); err != nil {
			return err
		}
		return Copy(t.stream, dst, near)
	})
}

// nearby lends a tensor on the stream's device, through which the host reaches one that may be on another.
func (t stringTransfer) nearby(like view.Tensor, use func(view.Tensor) error) error {
	near, err := view.UninitTensor(t.stream.device, like.DType(), like.Len())
	if err != nil {
		return err
	}
	return errors.Join(use(near), near.Free())
}
