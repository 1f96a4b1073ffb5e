package model

import (
	"math"
	"math/rand/v2"
	"slices"

	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/internal/testing/exact"
	"github.com/tensormem/tensormem/view"
)

// Options is what a drawn copy does besides moving elements. The zero value is nothing.
type Options struct {
	To       dtype.DType // of the destination, if it is not the source's
	Truncate bool
	PadValue float32 // of the tail view.PadValue

	Picks              bool
	PickAxis           int
	DstIndex, SrcIndex []int
	SrcLen             int // of the source's picked axis, tail included
	IndexBits          int // of the type in which the lists are given; 0 is int

	ScaleAxis     int
	Scale, Offset []float32
}

// DrawCopyWithOptions draws a copy between real dtypes that may convert, truncate, scale, pick and pad with a value. Its
// source's buffer needs [Copy.SetValues].
func DrawCopyWithOptions(p Pick) Copy {
	anyType := func() dtype.DType {
		for k := p(len(exact.Formats)); ; k++ {
			if f := exact.Formats[k]; !f.IsPacked() {
				return f.DType
			}
		}
	}
	c := DrawCopy(p)
	c.Packed, c.DType = false, One(p, dtype.F32, dtype.U8, dtype.I64, dtype.F16, anyType())
	c.To, c.Truncate = One(p, c.DType, dtype.F32, dtype.F16, anyType()), p.Rarely(3)
	if c.Tail == view.PadZero && padders[c.DType] != nil && p(2) == 1 {
		c.Tail, c.PadValue = view.PadValue, One[float32](p, 3, 114, 200)
	}
	rank := len(c.Dst.Dims)
	if rank > 0 && p(2) == 1 {
		c.drawPick(p, p(rank))
	}
	if rank > 0 && p(2) == 1 {
		c.ScaleAxis = p(rank)
		length := c.Dst.Dims[c.ScaleAxis]
		if c.Tail == view.PadRepeat && c.Src.Dims[c.ScaleAxis] < length && (!c.Picks || c.PickAxis != c.ScaleAxis) {
			length = 1
		}
		list := func(among ...float32) []float32 {
			values := make([]float32, One(p, length, 1))
			for k := range values {
				values[k] = One(p, among...)
			}
			return values
		}
		c.Scale, c.Offset = list(1, 0.5, 0.017124753, 3), list(0, 1, 2.1179039, -0.25)
	}
	return c
}

func (c *Copy) drawPick(p Pick, axis int) {
	c.Picks, c.PickAxis, c.SrcLen, c.IndexBits = true, axis, c.Dst.Dims[axis], One(p, 0, 32, 64)
	n, sides := p(c.SrcLen+3)*min(c.SrcLen, 1), p(3)
	if sides == 1 {
		n = c.SrcLen
	} else {
		c.SrcIndex = make([]int, n)
		for k := range c.SrcIndex {
			if c.SrcIndex[k] = p(c.SrcLen); k > 0 && p(2) == 0 {
				c.SrcIndex[k] = (c.SrcIndex[k-1] + 1) % c.SrcLen
			}
		}
	}
	dims := slices.Clone(c.Dst.Dims)
	if dims[axis] = n; sides != 0 {
		dims[axis] += p(3)
		c.DstIndex = p.Order(dims[axis])[:n]
	}
	c.Dst = Destination(p, dims)
}

// List returns the options to give the call, apart from the one that asks for a conversion.
func (o Options) List() (list []view.Option) {
	switch {
	case !o.Picks:
	case o.IndexBits == 32:
		list = append(list, view.Pick(o.PickAxis, indicesAs[int32](o.DstIndex), indicesAs[int32](o.SrcIndex)))
	case o.IndexBits == 64:
		list = append(list, view.Pick(o.PickAxis, indicesAs[int64](o.DstIndex), indicesAs[int64](o.SrcIndex)))
	default:
		list = append(list, view.Pick(o.PickAxis, o.DstIndex, o.SrcIndex))
	}
	if o.Scale != nil {
		list = append(list, view.Affine(o.ScaleAxis, o.Scale, o.Offset))
	}
	if o.Truncate {
		list = append(list, view.TowardZero())
	}
	return list
}

func indicesAs[I int32 | int64](list []int) []I {
	if list == nil {
		return nil
	}
	typed := make([]I, len(list))
	for k, i := range list {
		typed[k] = I(i)
	}
	return typed
}

// padders holds view.PadWith for some dtypes, since it takes a typed view.
var padders = map[dtype.DType]func(corner view.Tensor, value float32, dims []int) (view.Padded, error){
	dtype.U8: padWith[uint8], dtype.I64: padWith[int64], dtype.F32: padWith[float32],
}

func padWith[T uint8 | int64 | float32](corner view.Tensor, value float32, dims []int) (view.Padded, error) {
	return view.PadWith(view.Must(view.As[T](corner)), T(value), dims...)
}

// encode returns the source's code for a number, or for 1 if it has none.
func (c Copy) encode(x float32) uint64 {
	f := exact.Of(c.DType)
	code, ok := exact.Conversion{To: f, From: exact.Of(dtype.F32)}.Apply(uint64(math.Float32bits(x)))
	if !ok || f.Decode(code) == nil {
		return c.encode(1)
	}
	return code
}

// SetValues gives the source's elements, in its buffer, values that are not NaN and that most dtypes hold.
func (c Copy) SetValues(from []byte, seed uint64) {
	var codes []uint64
	for _, x := range []float32{0, 1, 2, 2.5, 3.75, 7, 40, -0.75, -3, 300}[:7+seed%4] {
		codes = append(codes, c.encode(x))
	}
	if c.DType == dtype.Bool {
		codes = append(codes, 2)
	}
	random := rand.New(rand.NewPCG(seed, 2))
	for _, at := range c.Src.List().At {
		exact.Of(c.DType).Set(from[c.SrcStart:], at, codes[random.IntN(len(codes))])
	}
}

// convert sets an element of the destination from a code of the source, and reports false if that is refused. index is the element's.
func (c Copy) convert(element []byte, code uint64, index []int) bool {
	conversion := exact.Conversion{To: exact.Of(c.dstType()), From: exact.Of(c.DType), Truncate: c.Truncate, Scaled: c.Scale != nil}
	if conversion.Scaled {
		k := index[c.ScaleAxis]
		conversion.Scale, conversion.Offset = c.Scale[k%len(c.Scale)], c.Offset[k%len(c.Offset)]
	}
	code, ok := conversion.Apply(code)
	conversion.To.Set(element, 0, code)
	return ok
}
