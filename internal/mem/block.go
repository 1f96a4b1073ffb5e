// Package mem is the life of an allocation: its generation, who holds it, and which transfers are using it.
//
// A [Block] is the record of one allocation, and is reused for later ones. A [Ref] names a block and a generation. Free
// advances the generation, so every Ref goes stale at once. The memory itself goes back to the block's [Owner] only when
// the last hold is dropped. Holds are taken by bulk host operations, by each stream with unfinished transfers on the
// block, by blocks cut from this one, and by outside consumers.
//
//	live --Free--> draining --last hold dropped--> Owner.Reclaim
//	     \--Free, when nothing holds or watches it--> Owner.Free
//
// Locks nest as stream, then block, parent before child. Owners are called with no block locked.
package mem

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/tensormem/tensormem/internal/race"
)

// ErrFreed is view.ErrFreed.
var ErrFreed = errors.New("the memory was freed, or its scope reset or allocator closed")

// The state word of a block.
const (
	busy     = 1 << 0 // host access must consult the ledger
	watched  = 1 << 1 // the end of this generation has listeners or children
	draining = 1 << 2 // freed, and not yet reclaimed
	sticky   = 1 << 3 // a clean Free only parks the block: see park.go
	parked   = 1 << 4
	oneHold  = 1 << 5
	oneGen   = 1 << 24
	holdBits = oneGen - oneHold
	genBits  = ^uint64(oneGen - 1)

	// maxHolds leaves room for the holds that are added without a check: one for Free, and one for each stream.
	maxHolds = holdBits / 2 &^ (oneHold - 1)
)

// Owner takes a block's memory back. For each generation it gets either Free, or Drain and later Reclaim,
// unless it has made the block sticky.
type Owner interface {
	// Free says that the block was freed and its memory is unused.
	Free()
	// Drain says that the block was freed while something may still use its memory.
	Drain()
	// Reclaim says that a drained block's memory is unused.
	Reclaim(direct bool)
}

// Cause is what ended an allocation.
type Cause uint8

// The ways in which an allocation ends.
const (
	Freed  Cause = iota // by Free or a scope's Reset
	Closed              // with its allocator
)

// Block is the record of an allocation. Its owner sets the exported fields before it hands out a Ref. Others may read
// them only while they hold the block.
type Block struct {
	state  atomic.Uint64
	Owner  Owner
	Origin *Origin

	sites atomic.Pointer[sites]

	// sole is the one lane in the ledger, if that has no other and no damage. Its next transfer need not look there.
	sole atomic.Pointer[Lane]

	mu        sync.Mutex
	uses      []use
	damage    []damage
	listeners []func(Cause)
	children  []*child
}

// Ref names one generation of a block, or memory that Go manages if the block is nil. It is a small plain value.
type Ref struct {
	block *Block
	gen   uint64
	ptr   unsafe.Pointer // host memory; nil for device memory and when size is 0
	addr  uintptr        // device memory
	size  int
	flags flags
}

type flags uint8

const (
	locationBits flags = 3
	readOnly     flags = 1 << 2
	borrowed     flags = 1 << 3 // Free does nothing
)

// Generation returns the current generation of b, for its owner to build refs with.
func (b *Block) Generation() uint64 { return b.state.Load() & genBits }

// Set makes r a reference to the first size bytes of region, for one generation of b.
//
// Here and in Assign and SetBorrowed, a Ref is written field by field. A copy of the whole reads 16 bytes at a time, which
// stalls when they have just been written 8 at a time, and those stalls were a third of the cost of an allocation.
func (r *Ref) Set(b *Block, gen uint64, region *Region, size int) {
	r.block, r.gen, r.size, r.flags = b, gen, size, flags(region.Location)
	r.ptr, r.addr = region.at(0, size)
}

// Assign is *r = *from.
func (r *Ref) Assign(from *Ref) {
	r.block, r.gen, r.ptr, r.addr, r.size, r.flags = from.block, from.gen, from.ptr, from.addr, from.size, from.flags
}

// Check returns an error if r is stale.
func (r *Ref) Check() error {
	if r.block == nil || r.block.state.Load()&genBits == r.gen {
		return nil
	}
	return r.block.stale()
}

// Stale reports whether Check would fail.
func (r *Ref) Stale() bool { return r.block != nil && r.block.state.Load()&genBits != r.gen }

// Quiet reports, by one atomic load, that r is live and that no transfer stands in the way of host access.
func (r *Ref) Quiet() bool {
	return r.block == nil || r.block.state.Load()&(genBits|busy) == r.gen
}

// Free ends the allocation. It never waits for a transfer.
func (r *Ref) Free() error {
	if r.block == nil || r.flags&borrowed != 0 {
		return nil
	}
	return r.block.End(r.gen, Freed)
}

// End ends a generation of b, unless it has ended already.
func (b *Block) End(gen uint64, cause Cause) error {
	for {
		switch s := b.state.Load(); {
		case s == gen|sticky:
			b.acquireHolds()
			if b.state.CompareAndSwap(s, (s+oneGen)|parked) {
				return nil
			}
		case s == gen:
			if b.state.CompareAndSwap(s, s+oneGen) {
				b.acquireHolds()
				b.Owner.Free()
				return nil
			}
		case s&genBits != gen:
			return b.stale()
		case b.state.CompareAndSwap(s, (s+oneGen+oneHold)|draining):
			b.drain(cause)
			return nil
		}
	}
}

// drain follows the end of a generation that was held or watched, and drops the hold that End took.
func (b *Block) drain(cause Cause) {
	if s := b.sites.Load(); s != nil {
		b.sites.Store(&sites{allocated: s.allocated, freed: Callers()})
	}
	b.Owner.Drain()
	b.notify(cause)
	b.Drop()
}

// notify tells listeners and children that the generation has ended.
func (b *Block) notify(cause Cause) {
	b.mu.Lock()
	listeners := b.listeners
	b.listeners = nil
	b.state.And(^uint64(watched))
	b.mu.Unlock()
	for _, listener := range listeners {
		listener(cause)
	}
	for c, gen := b.claimChild(); c != nil; c, gen = b.claimChild() {
		_ = c.End(gen, cause) // it fails only if the child's user has just ended it
	}
}

// watch marks the generation as having listeners or children, unless it has ended. b is locked.
func (b *Block) watch(gen uint64) bool {
	for {
		s := b.state.Load()
		if s&genBits != gen {
			return false
		}
		if b.state.CompareAndSwap(s, s|watched) {
			return true
		}
	}
}

// OnEnd calls listener once, when r goes stale, or now if it has. It must not block.
func (r *Ref) OnEnd(listener func(Cause)) {
	b := r.block
	b.mu.Lock()
	live := b.watch(r.gen)
	if live {
		b.listeners = append(b.listeners, listener)
	}
	b.mu.Unlock()
	if !live {
		listener(Freed)
	}
}

// Hold keeps r's memory from being reused or unmapped until Drop. It fails if r is stale.
//
// The race detector is not shown holds: they would order, and so hide, the accesses of goroutines that race.
func (r *Ref) Hold() error {
	b := r.block
	if b == nil {
		return nil
	}
	race.Hide()
	s := b.state.Load()
	for s&genBits == r.gen && s&holdBits < maxHolds && !b.state.CompareAndSwap(s, s+oneHold) {
		s = b.state.Load()
	}
	race.Show()
	if s&genBits != r.gen {
		return b.stale()
	}
	if s&holdBits >= maxHolds {
		return fmt.Errorf("the allocation is held %d times already", maxHolds/oneHold)
	}
	return nil
}

// Drop ends a Hold.
func (r *Ref) Drop() {
	if r.block != nil {
		r.block.Drop()
	}
}

// Drop ends a hold, and gives a freed block back to its owner if it was the last.
func (b *Block) Drop() {
	if s := b.letGo(); s&(holdBits|draining) == draining {
		b.reclaim(s)
	}
}

// Unheld reports that nothing holds b. For a block that has ended and is never reused, that is final.
func (b *Block) Unheld() bool { return b.state.Load()&holdBits == 0 }

// letGo takes a hold off the count, and returns the state.
func (b *Block) letGo() uint64 {
	race.Release(unsafe.Pointer(&b.Owner))
	race.Hide()
	s := b.state.Add(^uint64(oneHold - 1))
	race.Show()
	return s
}

// reclaim gives back a freed block, whose last hold left it in state s.
func (b *Block) reclaim(s uint64) {
	b.acquireHolds()
	if s&busy != 0 {
		b.mu.Lock()
		b.damage = slices.Delete(b.damage, 0, len(b.damage))
		b.mu.Unlock()
	}
	b.state.Store(s & genBits)
	b.Owner.Reclaim(true)
}

// acquireHolds shows the race detector that what was done under holds comes before the memory's next use.
func (b *Block) acquireHolds() { race.Acquire(unsafe.Pointer(&b.Owner)) }
