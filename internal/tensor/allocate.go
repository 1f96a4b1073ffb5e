package tensor

import (
	"context"
	"errors"
	"fmt"

	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/internal/mem"
)

// Adopt makes t, whose layout is dense and needs size bytes, the tensor of a buffer that an allocator has just given. After an
// error the buffer has been freed.
func (t *Value) Adopt(buffer *mem.Ref, dt dtype.DType, size int, zeroed bool, allocator any) (err error) {
	t.BindDense(buffer, dt)
	t.OwnLastByte()
	r := &t.ref
	if r.Size() < size || r.IsReadOnly() {
		err = errors.Join(t.CheckWritable(), t.Bind(*r, dt))
	} else if zeroed {
		err = ZeroNew(allocator, r, size)
	}
	if err != nil {
		_ = r.Free() // it fails only if the allocator was closed meanwhile, which err says
		return err
	}
	if mem.Observed() {
		mem.Report(*r, size, allocator)
	}
	return nil
}

// Cancellable allocates as the allocator's Allocate would, but with waits that end with ctx. It reports false, and does nothing,
// for an allocator whose type it does not know. A user's type that embeds one of ours is such: its own Allocate must be called.
type Cancellable func(ctx context.Context, allocator any, size int) (r mem.Ref, known bool, err error)

var cancellables []Cancellable

// RegisterCancellable is called from init by the packages that have allocators, which this one cannot import.
func RegisterCancellable(f Cancellable) { cancellables = append(cancellables, f) }

// AllocateCancellably is a Cancellable for all the library's allocators. It also reports false if ctx never ends.
func AllocateCancellably(ctx context.Context, allocator any, size int) (r mem.Ref, known bool, err error) {
	for k := 0; k < len(cancellables) && !known && ctx.Done() != nil; k++ {
		r, known, err = cancellables[k](ctx, allocator, size)
	}
	return r, known, err
}

// AllocateCancellably makes t a new dense tensor. If it reports false, the caller is to allocate in the plain way.
func (t *Value) AllocateCancellably(ctx context.Context, allocator any, dt dtype.DType, dims []int, zeroed bool) (known bool, err error) {
	if err := t.layout.SetDense(0, dims...); err != nil {
		return true, err
	}
	size, err := Sized(dt, t.layout.Len())
	if err != nil {
		return true, err
	}
	r, known, err := AllocateCancellably(ctx, allocator, size)
	if err != nil {
		return true, fmt.Errorf("allocate %s%s: %w", dt, t.layout.Shape().String(), err)
	}
	if !known {
		return false, nil
	}
	return true, t.Adopt(&r, dt, size, zeroed, allocator)
}
