package ort

import (
	"context"
	"fmt"

	"github.com/tensormem/tensormem/interop/ort/internal/capi"
	"github.com/tensormem/tensormem/view"
)

// canceller stops a run when its context ends. Unlike context.AfterFunc, it makes no heap allocation.
type canceller struct {
	done     <-chan struct{}
	options  capi.RunOptions
	finished chan struct{}
	watch    func() // made once, since a go statement with a receiver allocates
}

func (c *canceller) init() {
	c.finished = make(chan struct{})
	c.watch = func() {
		select {
		case <-c.done:
			c.options.Terminate()
			<-c.finished
		case <-c.finished:
		}
	}
}

// run runs the session. A run that finishes although ctx has ended is a success.
func (c *canceller) run(ctx context.Context, session capi.Session, io capi.IO, options capi.RunOptions) error {
	if ctx.Done() == nil {
		return session.Run(io, options)
	}
	c.done, c.options = ctx.Done(), options
	go c.watch()
	err := session.Run(io, options)
	c.finished <- struct{}{}
	if ctx.Err() == nil {
		return err
	}
	options.Resume()
	if err != nil {
		return fmt.Errorf("%w (%w); %w", ctx.Err(), err, view.ErrPartial)
	}
	return nil
}
