package model

import (
	"fmt"
	"slices"

	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/shape"
	"github.com/tensormem/tensormem/view"
)

// margin is the canary bytes at each end of a copy's buffers.
const margin = 64

// Copy is a drawn copy between two buffers of one size, which may be the same buffer.
type Copy struct {
	DType              dtype.DType
	Dst, Src           Layout // the source is a corner of the destination's shape
	DstStart, SrcStart int    // bytes before position 0, which may misalign the elements
	Tail               view.Tail
	Packed             bool // view the bytes as int4, where both layouts allow
}

// DrawCopy draws a copy.
func DrawCopy(p Pick) Copy {
	c := Copy{DType: One(p, dtype.U8, dtype.F32, dtype.F16, dtype.I64, dtype.C128)}
	full := Dims(p, shape.MaxRank-1)
	corner := slices.Clone(full)
	if p.Rarely(3) {
		for k, n := range full {
			corner[k] = n - p(n/2+1)
			if p.Rarely(16) {
				corner[k] = 0
			}
		}
		if c.Tail = One(p, view.PadZero, view.PadLeave, view.PadRepeat); Count(corner) == 0 && c.Tail == view.PadRepeat {
			c.Tail = view.PadZero
		}
	} else {
		c.Packed = c.DType == dtype.U8 && p.Rarely(2)
	}
	c.Dst, c.Src = Destination(p, full), Source(p, corner)
	c.DstStart, c.SrcStart = margin+One(p, 0, 0, 0, 1, 2), margin+One(p, 0, 0, 0, 1, 2)
	return c
}

func (c Copy) width() int { return c.DType.Bits() / 8 }

// BufferSize is the bytes that each buffer needs.
func (c Copy) BufferSize() int { return max(c.Dst.Len(), c.Src.Len())*c.width() + 3*margin }

// Moved is the bytes that may cross a bus.
func (c Copy) Moved() int { return Count(c.Src.Dims) * c.width() }

// Operands returns the two sides over their buffers.
func (c Copy) Operands(to, from view.Buffer) (dst view.Tensor, src view.Padded, err error) {
	if dst, err = c.tensor(to, c.Dst, c.DstStart); err != nil {
		return dst, src, fmt.Errorf("destination: %w", err)
	}
	corner, err := c.tensor(from, c.Src, c.SrcStart)
	if err != nil {
		return dst, src, fmt.Errorf("source: %w", err)
	}
	if c.Packed {
		a, errA := dst.Reinterpret(dtype.I4)
		b, errB := corner.Reinterpret(dtype.I4)
		if errA == nil && errB == nil {
			return a, b.Padded(), nil
		}
	}
	src, err = view.Pad(corner, c.Tail, c.Dst.Dims...)
	return dst, src, err
}

// tensor reinterprets a run of bytes, which is the safe way to a misaligned view.
func (c Copy) tensor(b view.Buffer, l Layout, start int) (view.Tensor, error) {
	run, err := Layout{start, []int{(l.Len() + 1) * c.width()}, []int{1}}.Over(b, dtype.U8)
	if err == nil {
		run, err = run.Reinterpret(c.DType)
	}
	if err != nil {
		return run, err
	}
	l.Offset += run.Offset()
	return l.Over(run.Buffer(), c.DType)
}

// Result returns what the destination's buffer holds afterwards, given what both held before.
func (c Copy) Result(to, from []byte) []byte {
	after, width := slices.Clone(to), c.width()
	dst, src := c.Dst.List(), c.Src.List()
	build(dst.Dims, 1, func(index []int) int {
		element, inside := after[c.DstStart+dst.Position(index)*width:][:width], true
		for k, n := range src.Dims {
			inside, index[k] = inside && index[k] < n, min(index[k], n-1)
		}
		if inside || c.Tail == view.PadRepeat {
			copy(element, from[c.SrcStart+src.Position(index)*width:])
		} else if c.Tail == view.PadZero {
			clear(element)
		}
		return 0
	})
	return after
}
