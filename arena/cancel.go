package arena

import (
	"context"

	"github.com/tensormem/tensormem/internal/budget"
	"github.com/tensormem/tensormem/internal/mem"
	"github.com/tensormem/tensormem/internal/tensor"
	"github.com/tensormem/tensormem/view"
)

// A call that allocates its own result, such as Clone, ends Allocate's wait for blocks freed in flight with its context.
func init() {
	tensor.RegisterCancellable(func(ctx context.Context, allocator any, size int) (mem.Ref, bool, error) {
		var b view.Buffer
		var err error
		switch a := allocator.(type) {
		case *Arena:
			if !a.made() {
				return mem.Ref{}, false, nil
			}
			if !a.allocateQuickly((*mem.Ref)(&b), size, nil) {
				b, err = a.allocate(ctx, size, budget.Use{})
			}
		case *Scope:
			if a.needsChunk(size) {
				err = scopeFailed("allocate", a.advance(ctx, size))
			}
			if err == nil {
				b, err = a.Allocate(size)
			}
		default:
			return mem.Ref{}, false, nil
		}
		return mem.Ref(b), true, err
	})
}

// allocateFrom is a.Allocate, whose waits end with ctx if a is one of the library's.
func allocateFrom(ctx context.Context, a view.Allocator, size int) (view.Buffer, error) {
	if r, known, err := tensor.AllocateCancellably(ctx, a, size); known {
		return view.Buffer(r), err
	}
	return a.Allocate(size)
}
