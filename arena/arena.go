// Package arena allocates tensors outside the Go heap.
//
// An [Arena] takes a few large slabs from a [Source] and carves them into blocks, which are freed one by one and merge
// again. A [Scope] takes chunks from any allocator, and frees everything at once. Once a pattern of sizes repeats,
// neither makes a heap allocation or a system call.
//
//	a, err := arena.New(arena.Options{Limit: 1 << 30})
//	defer a.Close()
//	v, err := view.New[float32](a, 64, 128)
//	defer v.Free()
//
// The garbage collector frees none of this memory: an arena that is never closed keeps its slabs until the process ends.
package arena

import (
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/tensormem/tensormem/internal/carve"
	"github.com/tensormem/tensormem/internal/mem"
	"github.com/tensormem/tensormem/internal/osmem"
	"github.com/tensormem/tensormem/shape"
	"github.com/tensormem/tensormem/view"
)

var (
	// ErrNoMemory matches an allocation that the limit or the source refused. The arena stays usable.
	ErrNoMemory = osmem.ErrNoMemory
	// ErrClosed matches the use of an arena, scope, stream or device after its Close.
	ErrClosed = mem.ErrClosed
)

// Options configure an arena. The zero value gives one over anonymous memory, with no limit.
type Options struct {
	// Limit caps the reserved bytes. 0 means no limit. A block lies within one slab, so free bytes in several do not add up
	// to serve a request; with Reserve equal to Limit there is only one.
	Limit int64
	// Reserve is the size in bytes of a slab to take at once, so that the first request does not pay for it.
	Reserve int64
	// Name labels the arena in errors and profiles.
	Name string
	// Guard turns on guard mode, as TENSORMEM_DEBUG=guard in the environment does for every arena. Each block gets pages
	// of its own and is poisoned. A raw slice faults after its Free and past its last page, and errors about stale views
	// say where they were allocated and freed. It is slow.
	Guard bool
	// Source supplies the slabs. The default maps anonymous memory.
	Source Source
}

// Arena is a [view.Allocator] whose blocks are freed one by one. It is safe for concurrent use, and must not be copied.
type Arena struct {
	// Set by New.
	source   Source
	location mem.Location
	place    mem.Origin
	limit    int64
	align    int // of every span's offset and size
	cacheMax int // the largest block that is cached
	caches   []cache

	closing sync.Mutex // held throughout Close
	growing sync.Mutex // held while a slab is acquired, which is too slow for mu

	// Locks nest as growing, then caches in order, then mu.
	mu         sync.Mutex
	closed     bool // set under every cache's lock too, so any one of them allows a read
	heap       carve.Heap[*slab]
	leases     []*lease // live, draining, cached, quarantined or spare
	spare      []*lease
	stuck      []*slab // their release failed, and is tried again
	quarantine quarantine
	reclaims   int64 // draining blocks that have come back
	charged    int64 // live bytes plus the caches' credit; never above stats.Peak
	stats      Stats // Live, LargestFree, Allocs and Frees are worked out when asked for
}

// New returns an arena.
func New(o Options) (*Arena, error) {
	if o.Limit < 0 || o.Reserve < 0 || o.Limit > 0 && o.Reserve > o.Limit {
		return nil, fmt.Errorf("arena: Reserve is %d and Limit %d bytes: %w", o.Reserve, o.Limit, shape.ErrInvalid)
	}
	guard, err := guardFromEnvironment()
	if err != nil {
		return nil, err
	}
	a := &Arena{source: o.Source, limit: o.Limit, cacheMax: cacheLargest, caches: newCaches()}
	if a.source == nil {
		a.source = anonymous{}
	}
	if a.location = mem.Location(a.source.Location()); a.location > mem.Device {
		return nil, fmt.Errorf("arena: the source's location is %d: %w", a.location, view.ErrLocation)
	}
	a.align = a.location.Align()
	a.place.Name, a.place.Guard = o.Name, o.Guard || guard
	a.describe()
	if a.place.Guard {
		a.cacheMax = 0
		if a.location != mem.Device {
			a.align = osmem.PageSize
		}
	}
	if o.Reserve > 0 {
		if err := a.reserve(o.Reserve); err != nil {
			return nil, a.refused("reserve", o.Reserve, err)
		}
	}
	return a, nil
}

// Allocate implements [view.Allocator]. Most programs call [view.New] instead.
//
// When memory is short it reclaims what finished transfers have let go, gives idle slabs back, asks for exactly what it needs,
// and waits for transfers on blocks that were freed. Only then does it fail, with [ErrNoMemory].
func (a *Arena) Allocate(size int) (b view.Buffer, err error) {
	if a.quick((*mem.Ref)(&b), size) {
		return b, nil
	}
	r, err := a.allocate(size, true)
	if err != nil {
		return view.Buffer{}, a.refused("allocate", int64(size), err)
	}
	return view.Buffer(r), nil
}

// offer is Allocate for a caller that can do with less. Where memory is short it neither waits nor counts a refusal.
func (a *Arena) offer(size int) (b view.Buffer, err error) {
	if a.quick((*mem.Ref)(&b), size) {
		return b, nil
	}
	r, err := a.allocate(size, false)
	if err != nil && !errors.Is(err, ErrNoMemory) {
		err = a.refused("allocate", int64(size), err)
	}
	return view.Buffer(r), err
}

// quick allocates r if that takes no more than this processor's cache and the heap.
func (a *Arena) quick(r *mem.Ref, size int) bool {
	if uint(size) > largest || a.place.Guard {
		return false
	}
	c := a.cache()
	return c.unpark(r, size) || c.serve(a, r, size)
}

func (a *Arena) round(size int) int { return (size + a.align - 1) &^ (a.align - 1) }

// Grow extends a buffer from a.Allocate in place, if the bytes after it are free, and returns it with the new size. The
// new bytes are not zeroed. b stays valid, and names the same allocation.
func (a *Arena) Grow(b view.Buffer, size int) (grown view.Buffer, ok bool) {
	r := mem.Ref(b)
	if r.IsBorrowed() || size < r.Size() || size > largest || a.place.Guard {
		return b, false
	}
	l, ok := r.Block().Owner.(*lease)
	if !ok || l.arena != a {
		return b, false
	}
	a.lockAll()
	defer a.unlockAll()
	if a.flush(); r.Check() != nil || l.span == nil || r.Address() != l.start() {
		return b, false
	}
	if !a.heap.Grow(l.span, a.round(size)) {
		return b, false
	}
	if size > l.size {
		a.chargeExactly(size - l.size)
		l.size = size
	}
	return view.Buffer(r.Resize(size)), true
}

// Trim gives every idle slab back to the source. It does not wait for transfers.
func (a *Arena) Trim() error {
	mem.Poll()
	a.growing.Lock()
	defer a.growing.Unlock()
	a.lockAll()
	a.flush()
	a.pardonIdle()
	a.unlockAll()
	return a.failed("trim", a.releaseIdle())
}

// Close makes every view of the arena stale, waits for the transfers that use them, and gives the slabs back. A slab
// that [view.Tensor.Hold] keeps goes back when the hold ends. One that a failed device may still touch never does, and
// Close says so. Closing again does nothing.
func (a *Arena) Close() error {
	a.closing.Lock()
	defer a.closing.Unlock()
	live, first := a.shut()
	if !first {
		return nil
	}
	for _, l := range live {
		_ = l.block.End(l.gen, mem.Closed) // it fails only if a Free got there first
	}
	err := mem.WaitAll(a.pending())

	a.growing.Lock() // a slab on its way in goes straight back
	defer a.growing.Unlock()
	err = errors.Join(err, a.releaseIdle())
	if closer, ok := a.source.(io.Closer); ok {
		err = errors.Join(err, closer.Close())
	}
	return a.failed("close", err)
}

type liveBlock struct {
	block *mem.Block
	gen   uint64
}

// shut ends allocation, and returns what is live.
func (a *Arena) shut() (live []liveBlock, first bool) {
	a.lockAll()
	defer a.unlockAll()
	if a.closed {
		return nil, false
	}
	a.closed, a.spare = true, nil
	a.flush()
	a.pardon(0)
	for _, l := range a.leases {
		if l.live {
			live = append(live, liveBlock{&l.Block, l.gen})
		}
	}
	return live, true
}

// failed names the arena and the operation in an error, and passes nil through.
func (a *Arena) failed(op string, err error) error {
	if err == nil {
		return nil
	}
	if a.place.Name != "" {
		return fmt.Errorf("arena %q: %s: %w", a.place.Name, op, err)
	}
	return fmt.Errorf("arena: %s: %w", op, err)
}

func (a *Arena) refused(op string, size int64, err error) error {
	if size < 0 {
		return a.failed(op, err)
	}
	op = fmt.Sprintf("%s %s (%d bytes) of %s memory", op, iec(size), size, a.location)
	if errors.Is(err, ErrNoMemory) {
		a.mu.Lock()
		a.stats.Refusals++
		a.mu.Unlock()
		st := a.Stats()
		op += fmt.Sprintf(", with %s live and %s reserved", iec(st.Live), iec(st.Reserved))
	}
	return a.failed(op, err)
}
