package tensor

import (
	"context"
	"fmt"
	"unsafe"

	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/internal/hostcopy"
	"github.com/tensormem/tensormem/internal/mem"
	"github.com/tensormem/tensormem/internal/plan"
	"github.com/tensormem/tensormem/shape"
)

// CheckCopy fails unless src can be copied to dst, wherever the two are. For a conversion from bool to bool it makes src
// a tensor of bytes, so that each becomes 0 or 1.
func CheckCopy(dst *Value, src *Padded, convert bool) error {
	from := &src.valid
	if err := dst.Check(); err != nil {
		return fmt.Errorf("destination: %w", err)
	}
	if err := from.Check(); err != nil {
		return fmt.Errorf("source: %w", err)
	}
	if src.tail == Constant {
		return fmt.Errorf("transfers make no constant tail: %w", ErrLocation)
	}
	if src.padded && src.full != dst.layout.Shape() || !src.padded && !sameShape(&dst.layout, &from.layout) {
		return fmt.Errorf("destination %s, source %s: %w", dst.layout.Shape().String(), src.Shape().String(), shape.ErrMismatch)
	}
	if dst.dtype != from.dtype {
		if !convert {
			return fmt.Errorf("destination %s, source %s, and no conversion was asked for: %w", dst.dtype, from.dtype, ErrDType)
		}
		if err := hostcopy.Convertible(dst.dtype, from.dtype); err != nil {
			return fmt.Errorf("%w: %w", err, ErrDType)
		}
		if err := src.checkPaddable(dst.dtype); err != nil {
			return err
		}
	}
	if convert && from.dtype == dtype.Bool && dst.dtype == dtype.Bool {
		from.dtype = dtype.U8
	}
	return dst.CheckDestination()
}

// Corner returns the part of dst that p's valid elements go to: dst itself, or room set to it.
func (p *Padded) Corner(dst, room *Value) *Value {
	if !p.padded {
		return dst
	}
	*room = *dst
	for k := range dst.layout.Rank() {
		valid, _ := p.valid.layout.Axis(k)
		_ = room.layout.Slice(k, 0, valid) // CheckCopy has found it to fit
	}
	return room
}

// Written returns the part of dst that a copy from p changes, given its corner.
func (p *Padded) Written(dst, corner *Value) *Value {
	if p.tail == Leave {
		return corner
	}
	return dst
}

// AwaitTail waits for the transfers that conflict with writing p's tail into dst.
func (p *Padded) AwaitTail(ctx context.Context, dst *Value) error {
	part := *dst
	var edge shape.Layout
	for axis := range dst.layout.Rank() {
		if p.TailPart(dst, axis, &part.layout, &edge) {
			if err := part.Await(ctx, mem.Overwrite, nil); err != nil {
				return err
			}
		}
	}
	return nil
}

// TailPart returns one box of the tail of dst, if the axis has one to be made. Taken from the last axis to the first,
// the boxes cover the tail once, and edge, which repeats into the box, has been written by then.
func (p *Padded) TailPart(dst *Value, axis int, box, edge *shape.Layout) bool {
	if !p.padded || p.tail == Leave {
		return false
	}
	*box = dst.layout
	for k := range axis {
		valid, _ := p.valid.layout.Axis(k)
		_ = box.Slice(k, 0, valid) // CheckCopy has found it to fit, here and below
	}
	*edge = *box
	valid, _ := p.valid.layout.Axis(axis)
	full, _ := dst.layout.Axis(axis)
	if _ = box.Slice(axis, valid, full); box.Len() == 0 {
		return false
	}
	if p.tail == Repeat {
		_ = edge.Slice(axis, valid-1, valid)
		_ = edge.Broadcast(box.Shape().Dims()...)
	}
	return true
}

// MakeTail writes p's tail into dst, which is on the host, ready to write, and has its corner.
func (p *Padded) MakeTail(dst *Value) error {
	if !p.padded {
		return nil
	}
	var box, edge shape.Layout
	var runs plan.Plan
	for axis := dst.layout.Rank() - 1; axis >= 0; axis-- {
		if !p.TailPart(dst, axis, &box, &edge) {
			continue
		}
		from := dst.ref.Pointer()
		if p.tail == Zero {
			from, edge = unsafe.Pointer(&zero), shape.Layout{} // a scalar's strides are all 0
		}
		runs.Make(&box, &edge)
		if err := Move(dst.ref.Pointer(), dst.dtype, from, dst.dtype, &runs); err != nil {
			return err
		}
	}
	return nil
}

// Move carries out a normal plan between host buffers that do not overlap, converting if the dtypes differ.
func Move(dst unsafe.Pointer, to dtype.DType, src unsafe.Pointer, from dtype.DType, p *plan.Plan) error {
	return hostcopy.Run(dst, src, &plan.Task{Plan: *p, To: to, From: from})
}

func sameShape(a, b *shape.Layout) bool { return a.Shape() == b.Shape() }
