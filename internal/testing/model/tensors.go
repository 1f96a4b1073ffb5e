package model

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"

	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/shape"
	"github.com/tensormem/tensormem/view"
)

// Over returns a tensor over b with a drawn layout.
func (l Layout) Over(b view.Buffer, dt dtype.DType) (view.Tensor, error) {
	layout, err := shape.Strided(l.Offset, l.Dims, l.Strides)
	if err != nil {
		return view.Tensor{}, err
	}
	return view.FromBuffer(b, dt, layout)
}

// Len is the number of elements in a buffer that just holds l.
func (l Layout) Len() int { return max(l.List().End(), l.Offset) }

// CheckTensors draws a tensor of any element size and a chain of derivations and reinterpretations, and compares every
// step with a list whose positions count half bytes.
func CheckTensors(p Pick) error {
	drawType := func() dtype.DType {
		return One(p, dtype.I4, dtype.U8, dtype.F16, dtype.F32, dtype.U4, dtype.I64, dtype.C128, dtype.BF16)
	}
	dt, drawn := drawType(), Source(p, Dims(p, shape.MaxRank))
	size, _ := dt.Size(drawn.Len())
	memory := Noise(1, size)
	want := drawn.List()
	want.Width = dt.Bits() / 4
	for n := range want.At {
		want.At[n] *= want.Width
	}
	t, err := drawn.Over(view.Must(view.Of(memory, -1)).Tensor().Buffer(), dt)
	if refusal := want.wholeBytes(want.End()); err != nil || refusal != nil {
		return Agree(err, refusal)
	}
	readOnly := false
	for range p.Between(1, 6) {
		var next view.Tensor
		var list List
		var refusal error
		o := DrawOp(p, want.Dims)
		if p.Rarely(3) {
			dt = drawType()
			o = Op{Name: "Reinterpret as " + dt.String()}
			next, err = t.Reinterpret(dt)
			list, refusal = want.reinterpret(dt.Bits() / 4)
		} else {
			next, err = Apply(o, t)
			list, refusal = Apply(o, want)
		}
		refusal = cmp.Or(refusal, list.wholeBytes(want.End()))
		if err = Agree(err, refusal); err == nil && refusal == nil {
			readOnly = readOnly || o.Name == "Broadcast"
			err = sameTensor(next, list, memory, readOnly)
		} else if err == nil && next != (view.Tensor{}) {
			err = fmt.Errorf("it failed, and returned %s", next)
		}
		if err != nil {
			return fmt.Errorf("%s of %s%s: %w", o, t.DType(), t.Layout(), err)
		}
		if refusal == nil {
			t, want = next, list
		}
	}
	return nil
}

// wholeBytes is the rule for 4-bit views: the elements pair up into bytes, and only the parent's last may be alone.
func (l List) wholeBytes(parentEnd int) error {
	for n := 0; n < len(l.At) && l.Width == 1; n += 2 {
		alone := n+1 == len(l.At)
		if l.At[n]%2 != 0 || alone && l.At[n]+1 != parentEnd || !alone && l.At[n+1] != l.At[n]+1 {
			return view.ErrAlignment
		}
	}
	return nil
}

// reinterpret cuts each row anew into elements of another width.
func (l List) reinterpret(width int) (List, error) {
	if width == l.Width {
		return l, nil
	}
	last := len(l.Dims) - 1
	if last < 0 || len(l.At) > 0 && !(List{At: l.At[:l.Dims[last]], Width: l.Width}).Contiguous() {
		return l, shape.ErrNeedsCopy
	}
	row := l.Dims[last] * l.Width
	if row%width != 0 || slices.ContainsFunc(l.strides()[:last], func(stride int) bool { return stride%width != 0 }) {
		return l, view.ErrAlignment
	}
	return build(append(slices.Clone(l.Dims[:last]), row/width), width, func(index []int) int {
		i := index[last]
		index[last] = 0
		return l.Position(index) + i*width
	}), nil
}

func sameTensor(t view.Tensor, l List, memory []byte, readOnly bool) error {
	var want []byte
	for n, at := range l.At {
		if l.Width > 1 || n%2 == 0 {
			want = append(want, memory[at/2:][:max(l.Width/2, 1)]...)
		}
	}
	if l.Width == 1 && len(l.At)%2 == 1 {
		want[len(want)-1] &= 15 // the other half is not the view's
	}
	if !slices.Equal(t.Shape().Dims(), l.Dims) || t.Size() != len(want) || t.IsContiguous() != l.Contiguous() || t.IsReadOnly() != readOnly {
		return fmt.Errorf("%s has %d bytes and read-only %t, and the model is %+v", t.Layout(), t.Size(), t.IsReadOnly(), l)
	}
	var got bytes.Buffer
	if _, err := t.WriteTo(&got); err != nil {
		return err
	}
	return SameBytes(got.Bytes(), want)
}
