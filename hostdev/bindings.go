package hostdev

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/view"
)

// Errors of [Bindings] and [Request] match these under [errors.Is]. A shape past its declared size matches shape.ErrRange,
// and one of another rank shape.ErrMismatch.
var (
	// ErrUnknownName means that no binding has the name, or none in the role that the call needs.
	ErrUnknownName = errors.New("unknown name")
	// ErrDuplicateName means that a binding has the name already.
	ErrDuplicateName = errors.New("the name is taken")
	// ErrNotSet means that this request has not given an input or an output its shape.
	ErrNotSet = errors.New("not set for this request")
	// ErrNotReady means that this request has skipped a step, so the memory may still hold an earlier request's data.
	ErrNotReady = errors.New("not ready in this request")
	// ErrRequestEnded means that the request is not the latest of its bindings.
	ErrRequestEnded = errors.New("the request has ended")
)

var errBindingsClosed = fmt.Errorf("the bindings are %w", arena.ErrClosed)

// Role says which way a binding's data goes.
type Role uint8

// The roles.
const (
	In    Role       = 1 << iota // uploaded before the run
	Out                          // downloaded after the run; never uploaded or initialised
	InOut = In | Out             // both, in the same memory
)

// String gives "input", "output" or "in-out".
func (r Role) String() string {
	switch r {
	case In:
		return "input"
	case Out:
		return "output"
	case InOut:
		return "in-out"
	}
	return fmt.Sprintf("role %d", uint8(r))
}

// Binding declares one named tensor of a model.
type Binding struct {
	Name string
	Role Role
	// DType and Max are the element type and the largest shape. A request's shape has the same rank and no longer axis.
	// With Host or Device they may be left out, and must otherwise agree with those.
	DType dtype.DType
	Max   []int
	// Host and Device are the caller's own tensors, which the bindings never free. A side that is left out is allocated:
	// pinned on the host, and uninitialised. Device must be contiguous. Host may be pageable, and is then staged. It may
	// also be strided, and then only its first axis can be shortened.
	Host, Device view.Tensor
	// DeviceOnly means that there is no host side, and so no transfer.
	DeviceOnly bool
}

// Bindings is the named inputs and outputs of a model, with memory that serves one [Request] after another. Device addresses
// never change, and a warm request makes no heap allocation.
//
// One goroutine at a time may use a Bindings and its requests, though any may close it. To overlap requests, make one for each.
type Bindings struct {
	device *Device
	pinned *arena.Arena

	slots         []*slot
	named         map[string]*slot
	reads, writes []view.Tensor // the device sides, as Run declares them
	request       uint64        // numbers the one that may be used
	results       bool          // some slot may be produced
	pairs         []pair        // of the latest transfer
	moving        []*slot       // whose pairs those are

	closed atomic.Bool // set under mu
	mu     sync.Mutex
	owned  []view.Buffer
}

// NewBindings returns bindings with these declarations, as by [Bindings.Bind]. They are closed with the device.
func (d *Device) NewBindings(declared ...Binding) (*Bindings, error) {
	pinned, err := d.newArena(arena.Options{Name: "bindings"}, view.Pinned)
	if err != nil {
		return nil, err
	}
	b := &Bindings{device: d, pinned: pinned, named: map[string]*slot{}}
	if err := d.adopt(b); err != nil {
		return nil, failed("new bindings", err)
	}
	if err := b.Bind(declared...); err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return b, nil
}

// Bind adds all of the declarations and ends the current request, or after an error changes nothing.
//
// The copies of one call have no order, so memory that two of them would write is refused with [view.ErrOverlap]: no two
// outputs may overlap on either side, and no input may overlap an uploaded one on the device. Gaps count as overlap. An output
// may share memory with an input.
func (b *Bindings) Bind(declared ...Binding) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed.Load() {
		return failed("bind", errBindingsClosed)
	}
	all := slices.Clone(b.slots)
	for _, d := range declared {
		s, err := newSlot(d, all)
		if err != nil {
			return failed(fmt.Sprintf("bind %q", d.Name), err)
		}
		all = append(all, s)
	}
	added, kept := all[len(b.slots):], len(b.owned)
	for _, s := range added {
		err := b.allocate(&s.device, b.device, s)
		if err == nil && !s.deviceOnly {
			err = b.allocate(&s.host, b.pinned, s)
		}
		if err != nil {
			b.freeFrom(kept)
			return failed(fmt.Sprintf("bind %q", s.name), err)
		}
	}
	for _, s := range added {
		if b.named[s.name] = s; s.role == In {
			b.reads = append(b.reads, s.device.whole)
		} else {
			b.writes = append(b.writes, s.device.whole)
		}
	}
	b.slots = all
	b.request++
	return nil
}

// allocate gives a side its memory, unless the caller has. b is locked.
func (b *Bindings) allocate(to *side, a view.Allocator, s *slot) error {
	if given(to.whole) {
		return nil
	}
	t, err := view.UninitTensor(a, s.dtype, s.max.Dims()...)
	if err == nil {
		b.owned = append(b.owned, t.Buffer())
		to.whole, to.owned = lent(t), true
	}
	return err
}

// freeFrom frees all but the first allocations. b is locked.
func (b *Bindings) freeFrom(kept int) {
	for _, buffer := range b.owned[kept:] {
		_ = buffer.Free() // it fails only if the device was closed meanwhile
	}
	b.owned = slices.Delete(b.owned, kept, len(b.owned))
}

// List returns the bindings in the order of their declaration, with every field filled in. Host and Device have the largest
// shape, and belong to no request: they are for a runtime that takes the addresses once.
func (b *Bindings) List() []Binding {
	list := make([]Binding, len(b.slots))
	for k, s := range b.slots {
		list[k] = Binding{s.name, s.role, s.dtype, s.max.Dims(), s.host.whole, s.device.whole, s.deviceOnly}
	}
	return list
}

// Clear removes every binding and ends the current request. Views of the memory that was allocated for them go stale.
func (b *Bindings) Clear() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.freeFrom(0)
	clear(b.named)
	b.slots, b.reads, b.writes, b.pairs, b.moving = nil, nil, nil, nil, nil
	b.request++
}

// Close frees the memory that the bindings allocated, whose views go stale, and waits for the transfers that use its host
// side. Closing again does nothing.
func (b *Bindings) Close() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed.Store(true)
	b.freeFrom(0)
	b.device.forget(b)
	return failed("close bindings", b.pinned.Close())
}
