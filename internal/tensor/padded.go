package tensor

import (
	"fmt"

	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/shape"
)

// Tail is view.Tail.
type Tail uint8

// The tails.
const (
	Zero Tail = iota
	Leave
	Repeat
	Constant
)

// Padded is view.Padded, and the form in which every copy takes its source.
type Padded struct {
	valid  Value
	padded bool // some axis of full is longer than valid's; otherwise full is not set
	tail   Tail
	full   shape.Shape
	value  scalar // of a Constant tail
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

// dim is the length of an axis of the full shape.
func (p *Padded) dim(axis int) int {
	if p.padded {
		return p.full.Dim(axis)
	}
	n, _ := p.valid.layout.Axis(axis)
	return n
}

// Pad gives the corner that p holds a full shape and a tail.
func (p *Padded) Pad(tail Tail, dims []int) error {
	t := &p.valid
	if err := t.Check(); err != nil {
		return err
	}
	if tail == Constant {
		return fmt.Errorf("a tail of one value is made by PadWith: %w", shape.ErrInvalid)
	}
	if tail > Constant {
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
