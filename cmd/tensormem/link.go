package main

import (
	"fmt"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/hostdev"
	"github.com/tensormem/tensormem/internal/bench/measure"
	"github.com/tensormem/tensormem/pinned"
	"github.com/tensormem/tensormem/view"
)

const (
	smallestSize    = 4 << 10
	stridedSize     = 16 << 20
	samplesPerShape = 4 // two kinds of memory, two directions
)

// transferShape is a transfer of so many bytes. If row is set, the host has them in rows of that many, with gaps as wide.
type transferShape struct{ bytes, row int }

func (s transferShape) String() string {
	if s.row == 0 {
		return size(s.bytes) + ", dense"
	}
	return fmt.Sprintf("%s, in rows of %s", size(s.bytes), size(s.row))
}

func transferShapes(largest int) (shapes []transferShape) {
	for bytes := smallestSize; bytes < largest; bytes *= 4 {
		shapes = append(shapes, transferShape{bytes: bytes})
	}
	shapes = append(shapes, transferShape{bytes: largest})
	bytes := min(stridedSize, largest/2)
	for _, row := range []int{4, 16, 64, 128, 256, 1 << 10, 4 << 10, 64 << 10} {
		if rows := bytes / row; rows > 1 {
			shapes = append(shapes, transferShape{rows * row, row})
		}
	}
	return shapes
}

// sides returns the shape over the start of a host buffer and of a device buffer.
func (s transferShape) sides(host, device view.View[byte]) (_, _ view.View[byte]) {
	if s.row == 0 {
		return view.Must(host.Window(0, s.bytes)), view.Must(device.Window(0, s.bytes))
	}
	rows := s.bytes / s.row
	return view.Must(view.Must(host.Window(0, rows, 2*s.row)).Slice(1, 0, s.row)), view.Must(device.Window(0, rows, s.row))
}

type sample struct {
	Direction   string  `json:"direction"`
	Memory      string  `json:"memory"`
	Bytes       int     `json:"bytes"`
	RowBytes    int     `json:"row_bytes"` // 0 if dense
	Staged      bool    `json:"staged"`
	Nanoseconds float64 `json:"nanoseconds"`
	GBPerSecond float64 `json:"gb_per_second"`
}

// link is the buffers that the transfers share. Closing the device closes it.
type link struct {
	stream                   *hostdev.Stream
	pinned, pageable, device view.View[byte]
}

func newLink(dev *hostdev.Device, bytes int) (l *link, err error) {
	l = new(link)
	if l.stream, err = dev.NewStream(); err != nil {
		return nil, err
	}
	if l.device, err = view.New[byte](dev, bytes); err != nil {
		return nil, err
	}
	pin, err := pinned.New(dev, arena.Options{})
	if err != nil {
		return nil, err
	}
	if l.pinned, err = view.New[byte](pin, bytes); err != nil {
		return nil, err
	}
	l.pageable = view.Must(view.Of(make([]byte, bytes), -1))
	return l, l.pageable.Fill(1) // pages that were never written are all one page, which reads from the cache
}

func (l *link) measure(effort measure.Effort, shape transferShape) ([]sample, error) {
	var samples []sample
	var cases []measure.Case
	for _, memory := range []struct {
		name   string
		buffer view.View[byte]
	}{{"pinned", l.pinned}, {"pageable", l.pageable}} {
		host, device := shape.sides(memory.buffer, l.device)
		for _, direction := range []measure.Case{
			{Name: "upload", Run: measure.Repeat(func() error { return hostdev.Upload(l.stream, device, host) })},
			{Name: "download", Run: measure.Repeat(func() error { return hostdev.Download(l.stream, host, device) })},
		} {
			staged := l.stream.Stats().Staged
			if err := direction.Run(1); err != nil {
				return nil, err
			}
			cases = append(cases, direction)
			samples = append(samples, sample{
				Direction: direction.Name, Memory: memory.name, Bytes: shape.bytes, RowBytes: shape.row,
				Staged: l.stream.Stats().Staged > staged,
			})
		}
	}
	results, err := effort.Compare(cases...)
	for k, r := range results {
		samples[k].Nanoseconds, samples[k].GBPerSecond = r.Nanos, r.Rate(shape.bytes)
	}
	return samples, err
}
