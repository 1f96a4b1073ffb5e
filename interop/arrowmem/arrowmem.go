// Package arrowmem lets Apache Arrow build its arrays in an arena. [Allocator] is a memory.Allocator of arrow-go, which
// this package does not import.
//
//	mem, err := arrowmem.New(pin)
//	b := array.NewFloat32Builder(mem)
//	column := b.NewFloat32Array()
//	t, err := mem.Tensor(column.Data().Buffers()[1].Bytes(), dtype.F32) // pinned, so it uploads with no staging
package arrowmem

import (
	"errors"
	"fmt"
	"sync"

	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/shape"
	"github.com/tensormem/tensormem/view"
)

// Allocator gives Arrow zeroed memory that is aligned to 64 bytes. It is safe for concurrent use.
//
// Each buffer is held until Arrow frees it, so arrays stay valid even if the arena is closed first. Arrow's interface has
// no errors: a refused allocation, or a slice that is not from this allocator, panics with an error as the value, and
// changes nothing.
type Allocator struct {
	from view.Allocator
	mu   sync.Mutex        // guards live, and is never held during a call of from
	live map[uintptr]block // by address
}

// block is an allocation. Arrow may have shrunk its own slice to less.
type block struct {
	whole   view.Tensor // of bytes
	bytes   []byte
	release func()
}

type grower interface {
	Grow(b view.Buffer, size int) (grown view.Buffer, ok bool)
}

var (
	errUnknown = fmt.Errorf("the slice is not from this allocator, or was freed: %w", view.ErrFreed)
	errZero    = fmt.Errorf("the Allocator is nil, or not from New: %w", view.ErrInvalid)
)

// New returns an allocator over host or pinned memory from a. If a has the Grow method of an arena, buffers grow in place
// when they can.
func New(a view.Allocator) (*Allocator, error) {
	if a == nil {
		return nil, fmt.Errorf("arrowmem: new: the allocator is nil: %w", view.ErrInvalid)
	}
	probe, err := a.Allocate(0)
	if err == nil {
		err = probe.Free()
	}
	if err == nil && probe.Location() == view.Device {
		err = fmt.Errorf("the allocator gives device memory, which Arrow cannot reach: %w", view.ErrLocation)
	}
	if err != nil {
		return nil, fmt.Errorf("arrowmem: new: %w", err)
	}
	return &Allocator{from: a, live: map[uintptr]block{}}, nil
}

// Allocate returns size zeros.
func (a *Allocator) Allocate(size int) []byte { return a.Reallocate(size, nil) }

// Reallocate returns size bytes that start with those of b, and are zeros beyond them. b must not be used again. Shrinking
// never moves a buffer, and keeps its memory for growing again.
func (a *Allocator) Reallocate(size int, b []byte) []byte {
	data, err := a.resize(size, b)
	if err != nil {
		panic(fmt.Errorf("arrowmem: allocate %d bytes: %w", size, err))
	}
	clear(data[min(len(b), size):size])
	return data[:size:size]
}

// Free gives back a buffer. Its memory is reused once the transfers that read it have ended.
func (a *Allocator) Free(b []byte) {
	if _, err := a.resize(0, b); err != nil {
		panic(fmt.Errorf("arrowmem: free %d bytes: %w", len(b), err))
	}
}

// resize returns at least size bytes that start with those of b.
func (a *Allocator) resize(size int, b []byte) ([]byte, error) {
	if a == nil || a.from == nil {
		return nil, errZero
	}
	a.mu.Lock()
	old, known := a.live[address(b)]
	a.mu.Unlock()
	switch {
	case size < 0:
		return nil, shape.ErrInvalid
	case !known && cap(b) > 0:
		return nil, errUnknown
	case size == 0:
		return []byte{}, a.drop(old)
	case known && size <= len(b):
		return old.bytes, nil
	case known:
		if data, ok := a.extend(old, size); ok {
			return data, nil
		}
	}
	fresh, err := a.take(size)
	if err != nil {
		return nil, err
	}
	copy(fresh, b)
	return fresh, a.drop(old)
}

// extend makes a block at least size bytes where it is, and waits for its transfers. It fails for a stale block.
func (a *Allocator) extend(old block, size int) (data []byte, ok bool) {
	whole := old.whole
	if size > whole.Len() {
		g, ok := a.from.(grower)
		if !ok {
			return nil, false
		}
		grown, ok := g.Grow(whole.Buffer(), size)
		if !ok {
			return nil, false
		}
		whole = view.Must(view.FromBuffer(grown, dtype.U8, shape.Dense(view.Must(shape.New(size))))) // it is the buffer's size
	}
	data, err := whole.Bytes()
	if err != nil {
		return nil, false
	}
	a.remember(block{whole, data, old.release})
	return data, true
}

func (a *Allocator) take(size int) (data []byte, err error) {
	var b block
	if b.whole, err = view.UninitTensor(a.from, dtype.U8, size); err != nil {
		return nil, err
	}
	if b.bytes, err = b.whole.Bytes(); err == nil {
		b.release, err = b.whole.Hold()
	}
	if err != nil {
		return nil, errors.Join(err, b.whole.Free())
	}
	a.remember(b)
	return b.bytes, nil
}

func (a *Allocator) remember(b block) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.live[address(b.bytes)] = b
}

// drop ends a block, which may be the zero value.
func (a *Allocator) drop(b block) error {
	if b.release == nil {
		return nil
	}
	a.mu.Lock()
	delete(a.live, address(b.bytes))
	a.mu.Unlock()
	defer b.release()
	if err := b.whole.Free(); !errors.Is(err, view.ErrFreed) { // the arena may have been closed first
		return err
	}
	return nil
}

// Tensor returns the bytes of an Arrow buffer from this allocator, or any part of them, as a read-only tensor with one
// axis. It shares the memory and has the arena's location. It goes stale when Arrow frees the buffer, which Arrow may do
// during a transfer. The buffer must be finished: nothing orders a builder's writes with transfers.
func (a *Allocator) Tensor(b []byte, dt dtype.DType) (view.Tensor, error) {
	t, err := a.find(b)
	if err == nil {
		t, err = t.ReadOnly().Reinterpret(dt)
	}
	if err != nil {
		return view.Tensor{}, fmt.Errorf("arrowmem: tensor of %d bytes: %w", len(b), err)
	}
	return t, nil
}

func (a *Allocator) find(b []byte) (view.Tensor, error) {
	if a == nil || a.from == nil {
		return view.Tensor{}, errZero
	}
	if len(b) == 0 {
		v, err := view.Of([]byte{}, 0)
		return v.Tensor(), err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	at := address(b)
	if found, ok := a.live[at]; ok {
		return found.whole.Window(0, len(b))
	}
	for start, found := range a.live {
		if start < at && at < start+uintptr(len(found.bytes)) {
			return found.whole.Window(int(at-start), len(b))
		}
	}
	return view.Tensor{}, errUnknown
}
