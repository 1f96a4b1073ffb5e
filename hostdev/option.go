package hostdev

import (
	"context"
	"errors"
	"fmt"

	"github.com/tensormem/tensormem/internal/tensor"
	"github.com/tensormem/tensormem/view"
)

// Option changes a transfer. Besides [Convert], those of package view apply: WithContext, Pick and Affine among them.
type Option = view.Option

// Convert lets the dtypes differ, and converts as [view.Convert] does. Where the device can convert, the narrower dtype crosses
// the bus, and the bits are the same whichever side does. A value that cannot be converted is found before anything is written.
var Convert = Option(tensor.Converting())

func parse(o *tensor.Options, options []Option) error {
	for k := range options {
		if err := o.Add((*tensor.Option)(&options[k])); err != nil {
			return err
		}
	}
	return nil
}

// contextOf returns the context of a call that takes no other option, or fallback if it was given none.
func contextOf(fallback context.Context, options []Option) (context.Context, error) {
	var o tensor.Options
	first := tensor.WithContext(fallback)
	err := errors.Join(o.Add(&first), parse(&o, options))
	if err == nil && !o.OnlyContext() {
		err = fmt.Errorf("view.WithContext is the only option that this call takes: %w", view.ErrInvalid)
	}
	return o.Context(), err
}
