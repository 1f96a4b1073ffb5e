package tensor

import (
	"context"
	"fmt"

	"github.com/tensormem/tensormem/internal/mem"
)

// Option is view.Option. The zero value changes nothing.
type Option struct {
	kind optionKind
	ctx  context.Context
}

type optionKind uint8

const (
	contextOption optionKind = iota + 1
	convertOption
)

// WithContext is view.WithContext.
func WithContext(ctx context.Context) Option { return Option{kind: contextOption, ctx: ctx} }

// Converting is hostdev.Convert.
func Converting() Option { return Option{kind: convertOption} }

// Options is what the options of one call add up to. The zero value is a plain copy that waits for as long as it takes.
type Options struct {
	Convert bool
	ctx     context.Context
}

var errNoContext = fmt.Errorf("the context is nil: %w", mem.ErrInvalid)

// Add applies one option.
func (o *Options) Add(option *Option) error {
	switch option.kind {
	case contextOption:
		if o.ctx = option.ctx; o.ctx == nil {
			return errNoContext
		}
	case convertOption:
		o.Convert = true
	}
	return nil
}

// Context is what ends the call's waits.
func (o *Options) Context() context.Context {
	if o.ctx == nil {
		return context.Background()
	}
	return o.ctx
}

// OnlyContext reports that no option but a context was given.
func (o *Options) OnlyContext() bool { return !o.Convert }

// CheckContext fails if a caller's context is nil.
func CheckContext(ctx context.Context) error {
	if ctx == nil {
		return errNoContext
	}
	return nil
}
