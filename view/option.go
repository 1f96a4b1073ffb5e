package view

import (
	"context"

	"github.com/tensormem/tensormem/internal/tensor"
)

// Option changes a copy, on the host or to, from or on a device. Options combine. The zero value changes nothing.
type Option tensor.Option

// WithContext makes the call's waits end with ctx. Its error then matches ctx's, and says what became of the destination: with
// [ErrPending] the data will still arrive, with [ErrPartial] it is half written, and otherwise it is untouched. A call that
// has nothing to wait for succeeds even if ctx has ended.
//
// A cancelled call never touches pageable memory after it returns. Pinned and device memory stay busy, as after an Async call.
func WithContext(ctx context.Context) Option { return Option(tensor.WithContext(ctx)) }

func parse(o *tensor.Options, options []Option) error {
	for k := range options {
		if err := o.Add((*tensor.Option)(&options[k])); err != nil {
			return err
		}
	}
	return nil
}
