package arenatest_test

import (
	"errors"
	"fmt"
	"sync"
	"unsafe"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/view"
)

// allocatorFunc is an allocator made of a function.
type allocatorFunc func(size int) (view.Buffer, error)

func (f allocatorFunc) Allocate(size int) (view.Buffer, error) { return f(size) }

// heapBytes returns size bytes of the Go heap that start skew bytes past a multiple of 64.
func heapBytes(size, skew int) ([]byte, error) {
	if size < 0 || size > 1<<30 {
		return nil, fmt.Errorf("%d bytes: %w", size, arena.ErrNoMemory)
	}
	b := make([]byte, size+128)
	skip := int(-uintptr(unsafe.Pointer(&b[0]))&63) + skew
	return b[skip : skip+size], nil
}

func describe(b []byte) view.Memory {
	return view.Memory{Pointer: unsafe.Pointer(unsafe.SliceData(b)), Size: len(b)}
}

// fromHeap is the least that an outsider can write, with a chance to spoil each buffer.
func fromHeap(skew int, spoil func(*view.Memory)) allocatorFunc {
	return func(size int) (view.Buffer, error) {
		b, err := heapBytes(size, skew)
		if err != nil {
			return view.Buffer{}, err
		}
		m := describe(b)
		spoil(&m)
		return view.NewBuffer(m)
	}
}

// skewedSource gives slabs at odd addresses.
type skewedSource struct{}

func (skewedSource) Location() view.Location { return view.Host }

func (skewedSource) Acquire(size int) (arena.Slab, error) {
	b, err := heapBytes(size, 3)
	return arena.Slab{Pointer: describe(b).Pointer}, err
}

// pool is an outsider's allocator with a free list for each size. Its fields are its faults.
type pool struct {
	scribbles bool // it keeps its books in a live buffer
	impatient bool // Reset reuses memory without waiting for Release
	forgetful bool // Reset leaves views alive
	immortal  bool // Close does nothing

	mu     sync.Mutex
	free   map[int][][]byte
	given  []view.Buffer
	memory [][]byte
	closed bool
}

func (p *pool) Allocate(size int) (view.Buffer, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return view.Buffer{}, arena.ErrClosed
	}
	var b []byte
	var err error
	if list := p.free[size]; len(list) > 0 {
		b, p.free[size] = list[len(list)-1], list[:len(list)-1]
	} else if b, err = heapBytes(size, 0); err != nil {
		return view.Buffer{}, err
	}
	if n := len(p.memory); p.scribbles && n > 0 && len(p.memory[n-1]) > 0 {
		p.memory[n-1][0]++
	}
	m := describe(b)
	if !p.impatient {
		m.Release = func() { p.put(b) }
	}
	buffer, err := view.NewBuffer(m)
	p.given, p.memory = append(p.given, buffer), append(p.memory, b)
	return buffer, err
}

func (p *pool) put(b []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.free == nil {
		p.free = map[int][][]byte{}
	}
	p.free[len(b)] = append(p.free[len(b)], b)
}

func (p *pool) Reset() error {
	if p.forgetful {
		return nil
	}
	for k, b := range p.given {
		if err := b.Free(); err != nil && !errors.Is(err, view.ErrFreed) {
			return err
		}
		if p.impatient {
			p.put(p.memory[k])
		}
	}
	p.given, p.memory = nil, nil
	return nil
}

func (p *pool) Close() error {
	if p.immortal {
		return nil
	}
	p.closed = true
	return p.Reset()
}
