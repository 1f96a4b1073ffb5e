package view

import (
	"fmt"
	"strings"

	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/internal/mem"
	"github.com/tensormem/tensormem/internal/tensor"
)

const (
	printAll  = 100 // a tensor of more elements is summarised
	printEdge = 3   // by so many from each end of an axis
	printMost = 300 // and is cut off after so many, which only high ranks reach
)

// String prints the dtype, the shape and the elements, as NumPy would, with the middle of a large tensor left out. It waits
// for transfers that write them. Of a stale or device tensor it prints the reason instead.
func (t Tensor) String() string {
	head := t.value().Describe()
	if t.Err() == nil && t.Location() == Device {
		return head + " on a device"
	}
	p := printer{t: t.value(), dims: t.Shape().Dims(), err: t.value().Check()}
	if t.Len() == 0 {
		p.text.WriteString("[]")
	} else {
		p.block(nil)
	}
	switch {
	case p.err != nil:
		return fmt.Sprintf("%s (%v)", head, p.err)
	case len(p.dims) > 1 && t.Len() > 0:
		return head + "\n" + p.text.String()
	}
	return head + " " + p.text.String()
}

// String is [Tensor.String].
func (v View[T]) String() string { return v.t.String() }

// String prints the corner, which is all that it reads, and the full shape.
func (p Padded) String() string {
	return p.Unpadded().String() + p.padding()
}

func (p *Padded) padding() string {
	tail := [...]string{PadZero: "zeros", PadLeave: "nothing", PadRepeat: "its edge", PadValue: "a value"}[p.Tail()]
	return fmt.Sprintf(" padded to %s with %s", p.Shape(), tail)
}

// MarshalText describes t, as in "float32[2,3] in pinned memory", which is how log/slog and encoding/json show it. Unlike
// [Tensor.String] it reads no element, so it never waits, and puts no user's data in a log.
func (t Tensor) MarshalText() ([]byte, error) { return []byte(t.describe()), nil }

// MarshalText is [Tensor.MarshalText].
func (v View[T]) MarshalText() ([]byte, error) { return v.t.MarshalText() }

// MarshalText describes the corner as [Tensor.MarshalText] does, and then the padding.
func (p Padded) MarshalText() ([]byte, error) {
	return []byte(p.Unpadded().describe() + p.padding()), nil
}

// MarshalText describes b, as in "4096 bytes in device memory".
func (b Buffer) MarshalText() ([]byte, error) {
	r := (*mem.Ref)(&b)
	return fmt.Appendf(nil, "%d bytes%s", r.Size(), tensor.Whereabouts(r.Location(), r.Stale())), nil
}

func (t Tensor) describe() string {
	if t.DType() == dtype.Invalid {
		return "no tensor"
	}
	r := t.value().Ref()
	return t.value().Describe() + tensor.Whereabouts(r.Location(), r.Stale())
}

type printer struct {
	t       *tensor.Value
	dims    []int
	text    strings.Builder
	printed int
	err     error
}

func (p *printer) block(index []int) {
	axis := len(index)
	if p.err != nil {
		return
	}
	if axis == len(p.dims) {
		var text string
		text, p.err = element(p.t, index)
		p.text.WriteString(text)
		p.printed++
		return
	}
	gap := " "
	if inner := len(p.dims) - axis - 1; inner > 0 {
		gap = strings.Repeat("\n", min(inner, 2)) + strings.Repeat(" ", axis+1)
	}
	p.text.WriteByte('[')
	for i, n := 0, p.dims[axis]; i < n; i++ {
		if i > 0 {
			p.text.WriteString(gap)
		}
		if p.printed >= printMost {
			p.text.WriteString("...")
			break
		}
		if i == printEdge && n > 2*printEdge && p.t.Layout().Len() > printAll {
			p.text.WriteString("..." + gap)
			i = n - printEdge
		}
		p.block(append(index, i))
	}
	p.text.WriteByte(']')
}

var formats = map[dtype.DType]func(*tensor.Value, []int) (string, error){
	dtype.Bool: format[bool],
	dtype.I8:   format[int8], dtype.I16: format[int16], dtype.I32: format[int32], dtype.I64: format[int64],
	dtype.U8: format[uint8], dtype.U16: format[uint16], dtype.U32: format[uint32], dtype.U64: format[uint64],
	dtype.F16: format[dtype.Float16], dtype.BF16: format[dtype.BFloat16], dtype.F32: format[float32], dtype.F64: format[float64],
	dtype.C64: format[complex64], dtype.C128: format[complex128],
	dtype.F8E4M3: format[dtype.Float8E4M3], dtype.F8E5M2: format[dtype.Float8E5M2], dtype.F8E8M0: format[dtype.Float8E8M0],
	dtype.F8E4M3FNUZ: format[dtype.Float8E4M3FNUZ], dtype.F8E5M2FNUZ: format[dtype.Float8E5M2FNUZ],
}

func element(t *tensor.Value, index []int) (string, error) {
	if t.DType().IsPacked() {
		x, err := t.Unpack(index)
		return fmt.Sprint(x), err
	}
	return formats[t.DType()](t, index)
}

func format[T dtype.Element](t *tensor.Value, index []int) (string, error) {
	x, err := tensor.Load[T](t, index)
	return fmt.Sprint(x), err
}
