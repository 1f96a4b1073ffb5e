package tensor

import (
	"fmt"
	"unsafe"

	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/internal/hostcopy"
	"github.com/tensormem/tensormem/internal/plan"
)

// PadWith is Padded.Pad with a tail of x. T must be of p's dtype.
func PadWith[T dtype.Element](p *Padded, x T, dims []int) error {
	if err := p.Pad(Zero, dims); err != nil {
		return err
	}
	p.tail, p.value = Constant, scalarOf(x)
	return nil
}

// zero is an element of any dtype with no bit set.
var zero scalar

// convertTailValue makes of a Constant tail what the copy would make of an element with that value. It refuses only results
// that would be written.
func (c *Checked) convertTailValue(dst *Value, src *Padded) error {
	all := plan.Task{To: c.Task.To, From: c.Task.From, Truncate: c.Task.Truncate, Scale: c.scale, Offset: c.offset}
	all.Plan.Rank, all.Plan.Axes[0] = 1, plan.Axis{Len: max(len(c.scale), 1), Dst: 1}
	c.tailValues = resize(&c.workspace().tail, all.Plan.Len()*all.To.Bits()/8)
	value := borrowScalar(src.value)
	defer value.giveBack()
	var part plan.Task
	for axis := range dst.layout.Rank() {
		if !c.TailPart(dst, axis, &part) {
			continue
		}
		used := all
		if first := part.Plan.Src; len(c.scale) > 1 {
			used.Narrow(0, first, first+part.Plan.Axes[c.Task.ScaleAxis].Len)
		}
		if err := hostcopy.Check(unsafe.Pointer(value), &used); err != nil {
			return fmt.Errorf("the tail: %w", err)
		}
		if err := hostcopy.Run(start(c.tailValues), unsafe.Pointer(value), &used); err != nil {
			return err
		}
	}
	return nil
}

func start(b []byte) unsafe.Pointer { return unsafe.Pointer(unsafe.SliceData(b)) }

// Tail is how the rest of the destination is made. It is Leave if there is no rest.
func (c *Checked) Tail() Tail { return c.tail }

// TailValues is the source of a Zero or Constant tail, in the destination's dtype: one element, or one for each step of
// the scaled loop. It must not be written.
func (c *Checked) TailValues() []byte {
	if c.tail == Constant {
		return c.tailValues
	}
	return unsafe.Slice((*byte)(unsafe.Pointer(&zero)), c.Task.To.Bits()/8)
}

// TailPart sets part to the task that makes one box of the tail in dst, if the axis has one. Taken from the last axis to
// the first, the boxes cover the tail once. The task converts nothing. Its source is TailValues, or for Repeat elements of
// dst that have been written by then.
func (c *Checked) TailPart(dst *Value, axis int, part *plan.Task) bool {
	if c.tail == Leave {
		return false
	}
	corner := &c.Task
	*part = plan.Task{Plan: corner.Plan, To: corner.To, From: corner.To, PickAxis: corner.PickAxis, DstIndex: c.dstIndex}
	p := &part.Plan
	if p.Src = 0; c.tail == Repeat {
		p.Src, part.SrcIndex = p.Dst, c.dstIndex
	}
	for k := range p.Rank {
		a := &p.Axes[k]
		valid := a.Len
		if a.Len, _ = dst.layout.Axis(k); k == part.PickAxis && c.dstIndex != nil {
			a.Len = len(c.dstIndex)
		}
		switch a.Src = 0; {
		case c.tail == Repeat && k == axis:
			p.Src += (valid - 1) * a.Dst
		case c.tail == Repeat:
			a.Src = a.Dst
		case c.tail == Constant && k == corner.ScaleAxis && len(c.scale) > 1:
			a.Src = 1
		}
		if k < axis {
			part.Narrow(k, 0, valid)
		} else if k == axis {
			part.Narrow(k, valid, a.Len)
		}
	}
	return p.Len() > 0
}

// MakeTail writes the tail into dst, which is on the host and ready to write. For Repeat, its corner must be there.
func (c *Checked) MakeTail(dst *Value) error {
	if c.tail == Leave {
		return nil
	}
	from := start(c.TailValues())
	if c.tail == Repeat {
		from = dst.ref.Pointer()
	}
	var part plan.Task
	for axis := dst.layout.Rank() - 1; axis >= 0; axis-- {
		if !c.TailPart(dst, axis, &part) {
			continue
		}
		if err := hostcopy.Run(dst.ref.Pointer(), from, &part); err != nil {
			return err
		}
	}
	return nil
}
