package ort

import (
	"fmt"

	"github.com/tensormem/tensormem/interop/ort/internal/capi"
	"github.com/tensormem/tensormem/shape"
	"github.com/tensormem/tensormem/view"
)

func (b *Binding) prepareResult(p *port, where view.Location) (err error) {
	switch {
	case p.Strings && where != view.Host:
		return fmt.Errorf("strings come back in host memory, not %s: %w", where, view.ErrLocation)
	case where == view.Device && b.graphs.limit > 0:
		return fmt.Errorf("a CUDA graph could overwrite a result on the device; preallocate it: %w", view.ErrLocation)
	}
	p.memory, err = b.memories.get(where)
	return err
}

// collect fills in the outputs that are results: all, or after an error none.
func (b *Binding) collect(outputs []Value) error {
	values, err := b.io.Outputs()
	if err != nil {
		return err
	}
	made := make([]Value, len(outputs))
	for k, value := range values {
		p := &b.ports[b.inputs+k]
		if p.kind != resultPort || err != nil {
			value.Release()
		} else if made[k], err = b.adopt(value, outputs[k].place); err != nil {
			err = p.failed(err)
		}
	}
	for k, result := range made {
		switch {
		case err != nil:
			_ = result.Free() // nothing else has seen it, so this cannot fail
		case result.isResult:
			outputs[k] = result
		}
	}
	return err
}

// adopt turns one of the runtime's values into a result, and takes over the reference to it, even after an error.
func (b *Binding) adopt(value capi.Value, where view.Location) (Value, error) {
	result := Result(where)
	element, dims, err := value.Describe()
	switch {
	case err != nil:
	case element == capi.String:
		result.isStrings = true
		result.strings, err = readStrings(value, dims)
	default:
		if result.tensor, err = b.wrap(value, element, dims, where); err == nil {
			return result, nil
		}
	}
	value.Release()
	return result, err
}

// wrap returns a tensor over a value's memory, whose Free releases the value.
func (b *Binding) wrap(value capi.Value, element capi.Element, dims shape.Shape, where view.Location) (view.Tensor, error) {
	dt, err := dtypeOf(element)
	if err != nil {
		return view.Tensor{}, err
	}
	m, err := value.Data()
	if err != nil {
		return view.Tensor{}, err
	}
	if (m.Location == view.Device) != (where == view.Device) {
		return view.Tensor{}, fmt.Errorf("the runtime left it in %s memory, not %s: %w", m.Location, where, view.ErrLocation)
	}
	m.Location = where
	m.Size, _ = dt.Size(dims.Len()) // the runtime has allocated that much, so it does not overflow
	api := b.api
	m.Release = func() {
		value.Release()
		api.Release()
	}
	t, err := view.Wrap(m, dt, dims.Dims()...)
	if err == nil {
		api.Retain()
	}
	return t, err
}
