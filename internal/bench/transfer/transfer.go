// Package transfer is the one timer of hostdev's transfers. A Transfer describes one as plain data, which a peer in another
// process can be given too. A Bench makes its tensors, runs it for package measure, and checks what arrived.
package transfer

import (
	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/shape"
	"github.com/tensormem/tensormem/view"
)

// Side describes a tensor. Its methods are for tables of constants, and panic on a bad argument.
type Side struct {
	Location view.Location
	DType    dtype.DType
	Layout   shape.Layout
	Buffer   int // the elements in its buffer, gaps included
}

// Dense describes a contiguous tensor that fills its buffer.
func Dense(location view.Location, dt dtype.DType, dims ...int) Side {
	layout := shape.Dense(view.Must(shape.New(dims...)))
	return Side{location, dt, layout, layout.Len()}
}

func (s Side) with(change func(*shape.Layout) error) Side {
	err := change(&s.Layout)
	return view.Must(s, err)
}

// Permute reorders the axes.
func (s Side) Permute(axes ...int) Side {
	return s.with(func(l *shape.Layout) error { return l.Permute(axes...) })
}

// Cut indexes and slices the axes.
func (s Side) Cut(selectors ...shape.Selector) Side {
	return s.with(func(l *shape.Layout) error { return l.Cut(selectors...) })
}

// Step takes every nth element of the first axis, backwards if n is negative.
func (s Side) Step(n int) Side {
	return s.with(func(l *shape.Layout) error { return l.Step(0, n) })
}

// Broadcast repeats the axes of length 1.
func (s Side) Broadcast(dims ...int) Side {
	return s.with(func(l *shape.Layout) error { return l.Broadcast(dims...) })
}

// Wait is how the end of a transfer is waited for.
type Wait uint8

// The ways to wait.
const (
	Blocking    Wait = iota // the blocking call
	Cancellable             // the Async call, then Sync with a context that can end
	Queued                  // all of a turn's Async calls, then one Sync
)

// Transfer is an upload, a download or a copy on the device, by where its sides are. It converts if their dtypes differ.
type Transfer struct {
	Name     string
	Dst, Src Side
	Wait     Wait

	To, From      []int     // if set, view.Pick's lists, along the first axis
	Scale, Offset []float32 // if set, view.Affine's, along the second axis
	Tail          view.Tail // what fills Dst, if Src is smaller
}

// Padded reports whether Src covers only a corner of Dst.
func (t *Transfer) Padded() bool { return t.To == nil && t.Src.Layout.Len() != t.Dst.Layout.Len() }

// OnDevice reports whether neither side is on the host.
func (t *Transfer) OnDevice() bool { return t.Dst.Location == t.Src.Location }

// Size is the bytes that count towards the transfer's rate: those of the source's elements, in the narrower of the two dtypes.
func (t *Transfer) Size() int {
	elements := t.Src.Layout.Len()
	if t.From != nil {
		rows, _ := t.Src.Layout.Axis(0)
		elements = elements / rows * len(t.From)
	}
	return elements * min(t.Dst.DType.Bits(), t.Src.DType.Bits()) / 8
}

func (t *Transfer) options() (options []view.Option) {
	if t.To != nil {
		options = append(options, view.Pick(0, t.To, t.From))
	}
	if t.Scale != nil {
		options = append(options, view.Affine(1, t.Scale, t.Offset))
	}
	return options
}
