package ort

import (
	"github.com/tensormem/tensormem/strtensor"
	"github.com/tensormem/tensormem/view"
)

// Value is an input or output of [Binding.RunContext]: a tensor, a tensor of strings, or a place for a result. It is a
// plain value that owns nothing. A result that a run has filled in can be an input of the next run.
type Value struct {
	tensor    view.Tensor
	strings   strtensor.Tensor
	isStrings bool

	isResult bool          // as an output, the runtime allocates it
	place    view.Location // of a result
}

// Tensor is an input, or an output that the caller has allocated.
func Tensor[T view.Operand](t T) Value { return Value{tensor: t.Tensor()} }

// Strings is an input of strings, in host or pinned memory. The runtime keeps strings in its own form, so they are copied once.
func Strings(t strtensor.Tensor) Value { return Value{strings: t, isStrings: true} }

// Result is an output that the runtime allocates, for shapes that are known only after the run. Each successful run
// fills in the Value with a new tensor over the runtime's memory, which the caller frees. That tensor may outlive the
// binding, the session and the environment.
//
// Pinned and device results need [Options.Stream], and a session that has such memory. Strings need view.Host, and are
// copied once, to the Go heap.
func Result(where view.Location) Value { return Value{isResult: true, place: where} }

// Tensor returns the tensor, or the zero value if v has strings or is a result that no run has filled in.
func (v Value) Tensor() view.Tensor { return v.tensor }

// Strings returns the strings, or the zero value if v has none.
func (v Value) Strings() strtensor.Tensor { return v.strings }

// Free frees the tensor or the strings, if v has any.
func (v Value) Free() error {
	if v.isStrings {
		return v.strings.Free()
	}
	return v.tensor.Free()
}
