package main

import (
	"fmt"

	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/internal/bench/measure"
	"github.com/tensormem/tensormem/internal/bench/transfer"
	"github.com/tensormem/tensormem/shape"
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

// side describes the shape in one kind of memory.
func (s transferShape) side(location view.Location) transfer.Side {
	switch {
	case s.row == 0:
		return transfer.Dense(location, dtype.U8, s.bytes)
	case location == view.Device:
		return transfer.Dense(location, dtype.U8, s.bytes/s.row, s.row)
	}
	return transfer.Dense(location, dtype.U8, s.bytes/s.row, 2*s.row).Cut(shape.All(), shape.Range(0, s.row))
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

// sample times the shape in both directions, from both kinds of host memory.
func (s transferShape) sample(b *transfer.Bench, effort measure.Effort) (samples []sample, err error) {
	for _, memory := range []struct {
		name     string
		location view.Location
	}{{"pinned", view.Pinned}, {"pageable", view.Host}} {
		host, device := s.side(memory.location), s.side(view.Device)
		for _, t := range []transfer.Transfer{{Name: "upload", Dst: device, Src: host}, {Name: "download", Dst: host, Src: device}} {
			r, err := b.Time(effort, &t, false)
			if err != nil {
				return nil, err
			}
			samples = append(samples, sample{
				Direction: t.Name, Memory: memory.name, Bytes: s.bytes, RowBytes: s.row,
				Staged: r.Staged, Nanoseconds: r.Nanos, GBPerSecond: r.Rate(s.bytes),
			})
		}
	}
	return samples, nil
}
