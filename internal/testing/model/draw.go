package model

import (
	"fmt"
	"math"
	"slices"

	"github.com/tensormem/tensormem/shape"
)

// most bounds the elements of a drawn shape.
const most = 2048

// Dims draws a shape of up to rank axes. Most are short; some are empty, and some long enough for vector code.
func Dims(p Pick, rank int) []int {
	if !p.Rarely(8) {
		rank = min(rank, 4)
	}
	dims, room := make([]int, p(rank+1)), most
	for k := range dims {
		n := One(p, 2, 1, 3, 4, 2, 6, 1, 5)
		if p.Rarely(8) {
			n = One(p, 8, 0, 16, 17, 32, 33, 67, 1100)
		}
		dims[k] = min(n, room)
		room /= max(dims[k], 1)
	}
	return dims
}

// Layout is the arguments of [shape.Strided].
type Layout struct {
	Offset        int
	Dims, Strides []int
}

// At returns the layout with this offset, and one stride for each length.
func At(offset int, dims, strides []int) Layout { return Layout{offset, dims, strides} }

// Dense returns the row-major layout of a shape.
func Dense(dims ...int) Layout {
	l := Layout{Dims: dims, Strides: make([]int, len(dims))}
	for k := range dims {
		l.Strides[k] = Count(dims[k+1:])
	}
	return l
}

// List lists l.
func (l Layout) List() List { return Strided(l.Offset, l.Dims, l.Strides) }

// Destination draws a layout that can be written to: dense, or with gaps, reversed axes and axes out of order.
func Destination(p Pick, dims []int) Layout {
	l := Layout{Dims: dims, Strides: make([]int, len(dims))}
	order := slices.Sorted(slices.Values(p.Order(len(dims))))
	if p.Rarely(3) {
		order = p.Order(len(dims))
	}
	stride := 1
	for _, k := range slices.Backward(order) {
		if p.Rarely(4) && stride < most {
			stride = One(p, stride+1, 2*stride, stride+2)
		}
		l.Strides[k] = stride
		if p.Rarely(8) {
			l.Strides[k] = -stride
		}
		stride *= max(dims[k], 1)
	}
	return l.place(p)
}

// Source draws any layout, also one whose elements repeat or interleave.
func Source(p Pick, dims []int) Layout {
	l := Destination(p, dims)
	if !p.Rarely(3) {
		return l
	}
	for k := range dims {
		l.Strides[k] = One(p, l.Strides[k], 0, p.Between(-4, 4))
	}
	return l.place(p)
}

// Packed draws a layout for a 4-bit dtype: dense rows that start on a byte, which draw places. The last length must be even.
func Packed(p Pick, dims []int, draw func(Pick, []int) Layout) Layout {
	last := len(dims) - 1
	rows, pitch := draw(p, dims[:last]), dims[last]+2*p(2)
	l := Layout{Offset: rows.Offset*pitch + 2*p(3), Dims: dims}
	for _, stride := range rows.Strides {
		l.Strides = append(l.Strides, stride*pitch)
	}
	l.Strides = append(l.Strides, 1)
	return l
}

// place puts the lowest element near position 0, and spoils the strides that must mean nothing.
func (l Layout) place(p Pick) Layout {
	l.Offset = One(p, 0, 2, 1, 4, 7)
	for k, n := range l.Dims {
		if n == 1 && p.Rarely(2) {
			l.Strides[k] = One(p, 0, 3, -1, math.MaxInt, math.MinInt)
		} else if n > 1 && l.Strides[k] < 0 {
			l.Offset -= (n - 1) * l.Strides[k]
		}
	}
	return l
}

// Op is a derivation: the name of a method, and its arguments.
type Op struct {
	Name string
	Args []int
}

func (o Op) String() string { return fmt.Sprint(o.Name, o.Args) }

// DrawOp draws a derivation of a view of this shape. Some are wrong.
func DrawOp(p Pick, dims []int) Op {
	axis, n := 0, 0
	if len(dims) > 0 {
		axis = p(len(dims))
		n = dims[axis]
	}
	named := One(p, axis, axis, axis-len(dims))
	o := Op{Name: One(p, "Slice", "Reshape", "Index", "Step", "Permute", "Broadcast", "Window", "Reshape", "Cut", "Squeeze", "Unsqueeze")}
	switch total := Count(dims); o.Name {
	case "Slice":
		lo := p(n/2 + 1)
		o.Args = []int{named, lo, n - p((n-lo+1)/2+1)}
	case "Index":
		o.Args = []int{named, p(max(n, 1))}
	case "Step":
		o.Args = []int{named, One(p, -1, 2, 1, -2, 3, -3, math.MaxInt, math.MinInt)}
	case "Permute":
		if o.Args = p.Order(len(dims)); named < 0 {
			o.Args[axis] -= len(dims)
		}
	case "Cut":
		o.Args = drawCut(p, dims)
	case "Squeeze":
		for k, n := range dims {
			if n == 1 && p.Rarely(2) {
				o.Args = append(o.Args, One(p, k, k-len(dims)))
			}
		}
	case "Unsqueeze":
		o.Args = []int{p.Between(-len(dims)-1, len(dims))}
	case "Broadcast":
		o.Args = slices.Clone(dims)
		if total < most/4 && n == 1 {
			o.Args[axis] = One(p, 2, 3, 0)
		} else if total < most/4 {
			o.Args = slices.Insert(o.Args, 0, One(p, 2, 1, 3))
		}
	case "Window":
		offset := p(total/2 + 1)
		o.Args = append([]int{offset}, factors(p, total-offset-p((total-offset)/2+1))...)
	case "Reshape":
		if o.Args = factors(p, total); p.Rarely(3) {
			o.Args[p(len(o.Args))] = -1
		}
	}
	if len(o.Args) > 0 && p.Rarely(10) {
		o.Args[p(len(o.Args))] = p.Between(-2, 5)
	}
	return o
}

// factors draws lengths whose product is n.
func factors(p Pick, n int) []int {
	var dims []int
	for range p(5) {
		var divisors []int
		for d := 1; d <= 12; d++ {
			if n%d == 0 {
				divisors = append(divisors, d)
			}
		}
		d := One(p, divisors...)
		dims, n = append(dims, d), n/d
	}
	return slices.Insert(dims, p(len(dims)+1), n)
}

// Deriver is a [List], a typed view or a tensor.
type Deriver[V any] interface {
	Slice(axis, lo, hi int) (V, error)
	Index(axis, i int) (V, error)
	Step(axis, step int) (V, error)
	Squeeze(axes ...int) (V, error)
	Unsqueeze(axis int) (V, error)
	Permute(axes ...int) (V, error)
	Broadcast(dims ...int) (V, error)
	Reshape(dims ...int) (V, error)
	Window(offset int, dims ...int) (V, error)
}

// Apply derives from v.
func Apply[V Deriver[V]](o Op, v V) (V, error) {
	switch a := o.Args; o.Name {
	case "Cut":
		return cut(v, a)
	case "Squeeze":
		return v.Squeeze(a...)
	case "Unsqueeze":
		return v.Unsqueeze(a[0])
	case "Slice":
		return v.Slice(a[0], a[1], a[2])
	case "Index":
		return v.Index(a[0], a[1])
	case "Step":
		return v.Step(a[0], a[1])
	case "Permute":
		return v.Permute(a...)
	case "Broadcast":
		return v.Broadcast(a...)
	case "Reshape":
		return v.Reshape(a...)
	default:
		return v.Window(a[0], a[1:]...)
	}
}

// Edit is [Apply] for a layout, which changes in place.
func (o Op) Edit(l *shape.Layout) error {
	switch a := o.Args; o.Name {
	case "Cut":
		return l.Cut(selectors(a)...)
	case "Squeeze":
		return l.Squeeze(a...)
	case "Unsqueeze":
		return l.Unsqueeze(a[0])
	case "Slice":
		return l.Slice(a[0], a[1], a[2])
	case "Index":
		return l.Index(a[0], a[1])
	case "Step":
		return l.Step(a[0], a[1])
	case "Permute":
		return l.Permute(a...)
	case "Broadcast":
		return l.Broadcast(a...)
	case "Reshape":
		return l.Reshape(a...)
	default:
		return l.Window(a[0], a[1:]...)
	}
}
