package ort

import (
	"cmp"
	"context"
	"slices"

	"github.com/tensormem/tensormem/interop/ort/internal/capi"
	"github.com/tensormem/tensormem/shape"
	"github.com/tensormem/tensormem/strtensor"
	"github.com/tensormem/tensormem/view"
)

// copyStrings copies t, whose text is held, into a new value of the runtime.
func (b *Binding) copyStrings(ctx context.Context, t strtensor.Tensor) (capi.Value, error) {
	all, starts := t.Parts()
	if err := cmp.Or(all.ReadOnly().WaitContext(ctx), starts.ReadOnly().WaitContext(ctx)); err != nil {
		return capi.Value{}, err
	}
	n := t.Len() + 1
	b.scratch.offsets = slices.Grow(b.scratch.offsets[:0], n)[:n]
	offsets, err := view.Of(b.scratch.offsets, n)
	if err != nil {
		return capi.Value{}, err
	}
	text, err := t.Export(offsets.Tensor())
	if err != nil {
		return capi.Value{}, err
	}
	data, err := text.ConstBytes()
	if err != nil {
		return capi.Value{}, err
	}
	noteAccess(data, false)
	return b.api.NewStrings(data, b.scratch.offsets, t.Shape())
}

// readStrings copies a value's strings to the Go heap.
func readStrings(value capi.Value, dims shape.Shape) (strtensor.Tensor, error) {
	data, positions, err := value.Strings(dims.Len())
	if err != nil {
		return strtensor.Tensor{}, err
	}
	text, err := view.Of(data, len(data))
	if err != nil {
		return strtensor.Tensor{}, err
	}
	starts, err := view.Of(positions, len(positions))
	if err != nil {
		return strtensor.Tensor{}, err
	}
	return strtensor.FromStarts(text, starts, dims.Dims()...)
}
