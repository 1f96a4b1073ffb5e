package tensor

import (
	"context"
	"unsafe"

	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/internal/hostcopy"
	"github.com/tensormem/tensormem/internal/mem"
	"github.com/tensormem/tensormem/internal/plan"
	"github.com/tensormem/tensormem/shape"
)

// Copy copies src to dst on the host. It converts if asked, and then also makes every bool 0 or 1.
func Copy(dst *Value, src *Padded, o *Options) error {
	from := &src.valid
	if err := CheckCopy(dst, src, o.Convert); err != nil {
		return err
	}
	if err := dst.CheckHost(); err != nil {
		return err
	}
	if err := from.CheckHost(); err != nil {
		return err
	}
	if err := dst.ref.Hold(); err != nil {
		return err
	}
	defer dst.ref.Drop()
	if err := from.ref.Hold(); err != nil {
		return err
	}
	defer from.ref.Drop()
	return copyHeld(o.Context(), dst, src)
}

func copyHeld(ctx context.Context, dst *Value, src *Padded) error {
	from := &src.valid
	var room Value
	corner := src.Corner(dst, &room)
	written := src.Written(dst, corner)
	if err := from.Await(ctx, mem.Read, nil); err != nil {
		return Interrupted(err, false)
	}
	if err := written.Await(ctx, mem.Overwrite, nil); err != nil {
		return Interrupted(err, false)
	}
	if err := from.CheckValues(dst.dtype); err != nil {
		return err
	}
	err := assign(corner, from)
	if err == nil {
		err = from.Verify()
	}
	if err == nil {
		err = src.MakeTail(dst)
	}
	written.Settle(err, nil)
	return Interrupted(err, true)
}

// Fill sets every element of dst to x, converted if dst has another dtype.
func Fill[T dtype.Element](dst *Value, x T) error {
	var value scalar
	*(*T)(unsafe.Pointer(&value)) = x
	room := borrowScalar(value)
	defer room.giveBack()
	src := Padded{valid: Value{ref: mem.Unmanaged(unsafe.Pointer(room), int(unsafe.Sizeof(x))), dtype: dtype.Of[T]()}}
	if err := src.valid.layout.Broadcast(dst.layout.Shape().Dims()...); err != nil {
		return err
	}
	return Copy(dst, &src, &Options{Convert: dst.dtype != src.valid.dtype})
}

// Verify fails if what was just read from t, which the caller holds, may not have been its contents.
func (t *Value) Verify() error {
	if b := t.ref.Block(); b != nil && b.Origin.Verify != nil && t.layout.Len() > 0 {
		_, end := t.Span()
		return b.Origin.Verify(end)
	}
	return nil
}

// CheckValues fails if an element of t, which is on the host and ready to read, has no counterpart in another dtype.
func (t *Value) CheckValues(to dtype.DType) error {
	if to == t.dtype || t.layout.Len() == 0 || !hostcopy.CanFail(to, t.dtype) {
		return nil
	}
	var p plan.Plan
	dense := shape.Dense(t.layout.Shape())
	p.Make(&dense, &t.layout)
	return hostcopy.Check(to, t.ref.Pointer(), t.dtype, &p)
}

// smallCopy is the most bytes for which planning a contiguous copy costs a noticeable share of it.
const smallCopy = 16 << 10

// assign relies on T1 of both sides, as does every use of their pointers in this file.
func assign(dst, src *Value) error {
	if dst.layout.Len() == 0 {
		return nil
	}
	if dst.dtype == src.dtype && dst.Size() <= smallCopy && dst.layout.IsContiguous() && src.layout.IsContiguous() {
		return dst.slide(dst.layout.Offset(), src, src.layout.Offset())
	}
	var p plan.Plan
	p.Make(&dst.layout, &src.layout)
	if !Overlap(dst, src) {
		return Move(dst.ref.Pointer(), dst.dtype, src.ref.Pointer(), src.dtype, &p)
	}
	if dst.dtype == src.dtype && p.IsRun() {
		return dst.slide(p.Dst, src, p.Src)
	}
	var in, out plan.Plan
	p.Split(&in, &out)
	between := unsafe.Pointer(unsafe.SliceData(make([]byte, dst.Size())))
	if err := Move(between, dst.dtype, src.ref.Pointer(), src.dtype, &in); err != nil {
		return err
	}
	return Move(dst.ref.Pointer(), dst.dtype, between, dst.dtype, &out)
}

// slide copies one run of elements onto another, which it may overlap.
func (t *Value) slide(to int, src *Value, from int) (err error) {
	defer t.catch(trap(), &err)
	copy(t.ref.Bytes()[t.bytes(to):][:t.Size()], src.ref.Bytes()[t.bytes(from):])
	return nil
}

// Move carries out a normal plan between host buffers that do not overlap, converting if the dtypes differ.
func Move(dst unsafe.Pointer, to dtype.DType, src unsafe.Pointer, from dtype.DType, p *plan.Plan) error {
	if to != from {
		return hostcopy.Convert(dst, to, src, from, p)
	}
	if to.IsPacked() {
		bytes := *p
		bytes.Halve()
		return hostcopy.Copy(dst, src, &bytes, 1)
	}
	return hostcopy.Copy(dst, src, p, to.Bits()/8)
}

// zero is an element of any dtype with no bit set.
var zero [2]uint64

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

// SetBytes sets the first size bytes of a fresh buffer, in any location.
func SetBytes(r *mem.Ref, size int, value byte) error {
	if err := r.Hold(); err != nil {
		return err
	}
	defer r.Drop()
	switch {
	case size == 0:
	case r.Location() == mem.Device:
		if fill := r.Block().Origin.Fill; fill != nil {
			return fill(r.Borrow(0, size), value)
		}
		return errNoFill
	case value == 0:
		clear(r.Bytes()[:size])
	default:
		b := r.Bytes()[:size]
		b[0] = value
		for set := 1; set < size; {
			set += copy(b[set:], b[:set])
		}
	}
	return nil
}
