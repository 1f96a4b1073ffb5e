package tensor

import (
	"context"
	"fmt"

	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/internal/hostcopy"
	"github.com/tensormem/tensormem/internal/mem"
	"github.com/tensormem/tensormem/shape"
)

// Tail is view.Tail.
type Tail uint8

// The tails.
const (
	Zero Tail = iota
	Leave
	Repeat
)

// Padded is view.Padded, and the form in which every copy takes its source.
type Padded struct {
	valid  Value
	padded bool // some axis of full is longer than valid's; otherwise full is not set
	tail   Tail
	full   shape.Shape
}

// Valid is the corner that exists.
func (p *Padded) Valid() *Value { return &p.valid }

// Tail is how the rest is made.
func (p *Padded) Tail() Tail { return p.tail }

// IsPadded reports whether the full shape differs from the corner's.
func (p *Padded) IsPadded() bool { return p.padded }

// Shape is the full shape.
func (p *Padded) Shape() shape.Shape {
	if p.padded {
		return p.full
	}
	return p.valid.layout.Shape()
}

// Pad gives the corner that p holds a full shape and a tail.
func (p *Padded) Pad(tail Tail, dims []int) error {
	t := &p.valid
	if err := t.Check(); err != nil {
		return err
	}
	if tail > Repeat {
		return fmt.Errorf("unknown tail %d: %w", tail, shape.ErrInvalid)
	}
	full, err := shape.New(dims...)
	if err != nil {
		return err
	}
	if _, err := Sized(t.dtype, full.Len()); err != nil {
		return err
	}
	fits := full.Rank() == t.layout.Rank()
	for k, n := range dims {
		valid, _ := t.layout.Axis(k)
		fits = fits && valid <= n
	}
	if !fits {
		return fmt.Errorf("%s is not a corner of %s: %w", t.Describe(), full.String(), shape.ErrMismatch)
	}
	if tail == Repeat && t.layout.Len() == 0 && full.Len() > 0 {
		return fmt.Errorf("%s has no element to repeat: %w", t.Describe(), shape.ErrInvalid)
	}
	p.tail, p.full, p.padded = tail, full, full != t.layout.Shape()
	return p.checkPaddable(t.dtype)
}

func (p *Padded) checkPaddable(dt dtype.DType) error {
	if p.padded && dt.IsPacked() {
		return fmt.Errorf("%s packs two elements to a byte, and cannot be padded: %w", dt, ErrDType)
	}
	return nil
}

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

// sameShape is a.Shape() == b.Shape() without the two copies.
func sameShape(a, b *shape.Layout) bool {
	same := a.Rank() == b.Rank()
	for k := 0; same && k < a.Rank(); k++ {
		n, _ := a.Axis(k)
		m, _ := b.Axis(k)
		same = n == m
	}
	return same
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
