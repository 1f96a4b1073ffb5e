package model

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/internal/testing/exact"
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
	Options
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

func (c Copy) dstType() dtype.DType { return cmp.Or(c.To, c.DType) }
func (c Copy) width() int           { return c.DType.Bits() / 8 }

// Converts reports whether the call must ask for a conversion.
func (c Copy) Converts() bool { return c.dstType() != c.DType }

// full is the source's shape, tail included.
func (c Copy) full() []int {
	dims := slices.Clone(c.Dst.Dims)
	if c.Picks {
		dims[c.PickAxis] = c.SrcLen
	}
	return dims
}

// BufferSize is the bytes that each buffer needs.
func (c Copy) BufferSize() int {
	return max(c.Dst.Len()*c.dstType().Bits()/8, c.Src.Len()*c.width()) + 3*margin
}

// Moved is the bytes that cross a bus, for a copy with no options. A broadcast crosses once.
func (c Copy) Moved() int {
	size := c.width()
	for k, n := range c.Src.Dims {
		if c.Src.Strides[k] == 0 {
			n = min(n, 1)
		}
		size *= n
	}
	return size
}

// Operands returns the two sides over their buffers.
func (c Copy) Operands(to, from view.Buffer) (dst view.Tensor, src view.Padded, err error) {
	if dst, err = tensorOver(to, c.dstType(), c.Dst, c.DstStart); err != nil {
		return dst, src, fmt.Errorf("destination: %w", err)
	}
	corner, err := tensorOver(from, c.DType, c.Src, c.SrcStart)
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
	if c.Tail == view.PadValue {
		src, err = padders[c.DType](corner, c.PadValue, c.full())
	} else {
		src, err = view.Pad(corner, c.Tail, c.full()...)
	}
	return dst, src, err
}

// tensorOver reinterprets a run of bytes, which is the safe way to a misaligned view.
func tensorOver(b view.Buffer, dt dtype.DType, l Layout, start int) (view.Tensor, error) {
	run, err := Layout{start, []int{(l.Len() + 1) * dt.Bits() / 8}, []int{1}}.Over(b, dtype.U8)
	if err == nil {
		run, err = run.Reinterpret(dt)
	}
	if err != nil {
		return run, err
	}
	l.Offset += run.Offset()
	return l.Over(run.Buffer(), dt)
}

// Result is Outcome for a copy that cannot be refused.
func (c Copy) Result(to, from []byte) []byte { return view.Must(c.Outcome(to, from)) }

// Outcome returns what the destination's buffer holds afterwards, given what both held before, and the sentinel of the call's error.
func (c Copy) Outcome(to, from []byte) (after []byte, refusal error) {
	after = slices.Clone(to)
	dst, src, width := c.Dst.List(), c.Src.List(), c.dstType().Bits()/8
	steps := slices.Clone(dst.Dims)
	if c.Picks {
		steps[c.PickAxis] = max(len(c.DstIndex), len(c.SrcIndex))
	}
	build(steps, 1, func(index []int) int {
		source := slices.Clone(index)
		if c.DstIndex != nil {
			index[c.PickAxis] = c.DstIndex[index[c.PickAxis]]
		}
		if c.SrcIndex != nil {
			source[c.PickAxis] = c.SrcIndex[source[c.PickAxis]]
		}
		element, inside := after[c.DstStart+dst.Position(index)*width:][:width], true
		for k, n := range src.Dims {
			inside, source[k] = inside && source[k] < n, min(source[k], n-1)
		}
		fits := true
		switch read := inside || c.Tail == view.PadRepeat; {
		case read && c.To == dtype.Invalid:
			copy(element, from[c.SrcStart+src.Position(source)*width:])
		case read:
			fits = c.convert(element, exact.Of(c.DType).Get(from[c.SrcStart:], src.Position(source)), index)
		case c.Tail == view.PadValue:
			fits = c.convert(element, c.encode(c.PadValue), index)
		case c.Tail == view.PadZero:
			clear(element)
		}
		if !fits {
			refusal = view.ErrValue
		}
		return 0
	})
	if refusal != nil {
		return slices.Clone(to), refusal
	}
	return after, nil
}
