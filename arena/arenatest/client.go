package arenatest

import (
	"bytes"
	"cmp"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"

	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/internal/mem"
	"github.com/tensormem/tensormem/shape"
	"github.com/tensormem/tensormem/view"
)

// client is one goroutine's use of an allocator. It checks each buffer as it arrives, and remembers what it wrote there.
type client struct {
	allocator view.Allocator
	options   Options
	claims    *claims
	shared    bool // the allocator is not this client's to reset
	live      []*block
	stamp     byte
}

// block is a buffer as a tensor of bytes, which all have one value.
type block struct {
	view.Tensor
	start uintptr
	value byte
}

type resetter interface{ Reset() error }

// run runs a check, and then frees what it left, so that one failure does not cause the next.
func (c *client) run(check func(*client)) error {
	err := c.try(check)
	return cmp.Or(err, c.try((*client).freeAll))
}

func (c *client) try(step func(*client)) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case failure:
			err = cause.error
		default:
			err = fmt.Errorf("panic: %v%s", cause, mem.Callers()[1:])
		}
	}()
	step(c)
	return nil
}

// allocate returns a block with a value that its neighbours lack.
func (c *client) allocate(size int) *block {
	buffer, err := c.allocator.Allocate(size)
	must(err, "Allocate(%d)", size)
	if buffer.Size() != size {
		_ = buffer.Free() // the size is the fault to report
		failf("Allocate(%d) gave %d bytes", size, buffer.Size())
	}
	t, err := view.FromBuffer(buffer, dtype.U8, shape.Dense(view.Must(shape.New(size))))
	must(err, "the buffer from Allocate(%d)", size)
	b := c.adopt(t)
	c.stamp = c.stamp%255 + 1
	b.value = c.stamp
	if transfer := c.copier(b); transfer != nil {
		must(transfer(t, view.Must(view.Of(bytes.Repeat([]byte{b.value}, size), size)).Tensor()), "writing %d bytes", size)
	}
	return b
}

// adopt checks where a new tensor lies, and makes it a live block whose value is 0.
func (c *client) adopt(t view.Tensor) *block {
	start, err := t.Address()
	must(err, "a new buffer of %d bytes", t.Size())
	b := &block{Tensor: t, start: start}
	c.live = append(c.live, b)
	if align := mem.Location(t.Location()).Align(); start%uintptr(align) != 0 {
		failf("%d bytes of %s memory start at %#x, which is not aligned to %d", t.Size(), t.Location(), start, align)
	}
	if t.IsReadOnly() {
		failf("a new buffer of %d bytes is read-only", t.Size())
	}
	c.claims.add(b)
	return b
}

// copier returns nil if b has no bytes that can be reached.
func (c *client) copier(b *block) func(dst, src view.Tensor) error {
	switch {
	case b.Size() == 0:
		return nil
	case b.Location() == view.Device:
		return c.options.Copy
	}
	return func(dst, src view.Tensor) error { return view.Copy(dst, src) }
}

func (c *client) verify(b *block) {
	must(b.Err(), "a live buffer of %d bytes", b.Size())
	transfer := c.copier(b)
	if transfer == nil {
		return
	}
	got := make([]byte, b.Size())
	must(transfer(view.Must(view.Of(got, len(got))).Tensor(), b.Tensor), "reading %d bytes", len(got))
	if bytes.Count(got, []byte{b.value}) != len(got) {
		k := slices.IndexFunc(got, func(x byte) bool { return x != b.value })
		failf("byte %d of the %d at %#x is %#x, and should be %#x", k, len(got), b.start, got[k], b.value)
	}
}

func (c *client) verifyAll() {
	for _, b := range c.live {
		c.verify(b)
	}
}

// free ends b's claim first, since another goroutine may get the memory before Free returns. If Free does nothing, so does this.
func (c *client) free(b *block) {
	c.live = slices.DeleteFunc(c.live, func(other *block) bool { return other == b })
	if r := mem.Ref(b.Buffer()); !r.IsBorrowed() {
		c.claims.remove(b)
	}
	must(b.Free(), "Free of %d bytes", b.Size())
}

// freeAll gives back all that can be.
func (c *client) freeAll() {
	live := slices.Clone(c.live)
	for _, b := range live {
		c.free(b)
	}
	c.live = live
	c.reset()
}

// reset ends the live blocks by the allocator's Reset, if it has one.
func (c *client) reset() {
	for _, b := range c.live {
		c.claims.remove(b)
	}
	c.live = nil
	if a, ok := c.allocator.(resetter); ok && !c.shared {
		must(a.Reset(), "Reset")
	}
}

// claims is the blocks whose memory must not be handed out. The clients of one check share it.
type claims struct {
	mu     sync.Mutex
	blocks []*block
}

func (c *claims) add(b *block) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, other := range c.blocks {
		if max(b.start, other.start) < min(b.start+uintptr(b.Size()), other.start+uintptr(other.Size())) {
			failf("%d new bytes at %#x overlap the %d at %#x, which are still in use", b.Size(), b.start, other.Size(), other.start)
		}
	}
	c.blocks = append(c.blocks, b)
}

func (c *claims) remove(b *block) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.blocks = slices.DeleteFunc(c.blocks, func(other *block) bool { return other == b })
}
