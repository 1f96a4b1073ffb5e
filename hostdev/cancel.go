package hostdev

import (
	"context"

	"github.com/tensormem/tensormem/internal/budget"
	"github.com/tensormem/tensormem/internal/mem"
	"github.com/tensormem/tensormem/internal/tensor"
)

// A call that allocates its own result, such as To, ends Allocate's wait for blocks freed in flight with its context.
func init() {
	tensor.RegisterCancellable(func(ctx context.Context, allocator any, size int) (mem.Ref, bool, error) {
		switch a := allocator.(type) {
		case *Device:
			if err := a.checkAllocation(size); err != nil {
				return mem.Ref{}, true, err
			}
			return tensor.AllocateCancellably(ctx, a.memory, size)
		case *Stream:
			b, err := a.allocate(ctx, size, budget.Use{})
			return mem.Ref(b), true, err
		}
		return mem.Ref{}, false, nil
	})
}
