package mem

import (
	"fmt"
	"slices"

	"github.com/tensormem/tensormem/internal/spanmap"
)

// Mode is what an access does with the bytes.
type Mode uint8

// The modes of access.
const (
	Read      Mode = iota
	Write          // may read too, or leave some elements as they are
	Overwrite      // sets every element
)

// Access is a use of part of a block.
type Access struct {
	Lo, Hi uintptr // the addresses that it spans, gaps included
	Mode   Mode
	// Pattern tells apart the ways of leaving gaps in the span. It is 0 when there are none.
	Pattern uint64
}

// use is what one lane's unfinished work does with a block. It holds the block.
type use struct {
	lane          *Lane
	last          uint64
	reads, writes spanmap.Map
}

// damage marks the destination of a failed transfer, until that is overwritten.
type damage struct {
	Access
	cause error
}

// Conflicts appends to fences the latest unfinished work, on each lane but own, that must come before a. It fails if a
// would see damage. The caller holds r.
func (r *Ref) Conflicts(a *Access, own *Lane, fences []Fence) ([]Fence, error) {
	b := r.block
	if b == nil || a.Lo == a.Hi || b.state.Load()&busy == 0 || own != nil && b.sole.Load() == own {
		return fences, nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, d := range b.damage {
		if a.Mode != Overwrite && a.Lo < d.Hi && d.Lo < a.Hi {
			return fences, fmt.Errorf("the contents are unspecified since a transfer failed: %w", d.cause)
		}
	}
	for k := range b.uses {
		u := &b.uses[k]
		if u.lane == own {
			continue
		}
		seq := u.writes.Max(a.Lo, a.Hi)
		if a.Mode != Read {
			seq = max(seq, u.reads.Max(a.Lo, a.Hi))
		}
		if seq > u.lane.Done.Load() {
			fences = merge(fences, Fence{u.lane, seq})
		}
	}
	return fences, nil
}

// merge keeps one fence for each lane.
func merge(fences []Fence, f Fence) []Fence {
	for k := range fences {
		if fences[k].Lane == f.Lane {
			fences[k].Seq = max(fences[k].Seq, f.Seq)
			return fences
		}
	}
	return append(fences, f)
}

// Await waits for the transfers that conflict with an access by the host. The caller holds r.
func (r *Ref) Await(a *Access) error {
	var room [16]Fence
	fences, err := r.Conflicts(a, nil, room[:0])
	if err != nil {
		return err
	}
	return WaitAll(fences)
}

// WaitAll waits for each fence, and returns the first failure.
func WaitAll(fences []Fence) (err error) {
	for _, f := range fences {
		if failed := f.Lane.Wait(f.Seq); err == nil {
			err = failed
		}
	}
	return err
}

// Use records that queued work makes an access. The caller holds b, and calls in the order of the lane's numbers. Once
// the work has finished, it calls Retire.
func (b *Block) Use(a *Access, at Fence) {
	b.mu.Lock()
	defer b.mu.Unlock()
	k := b.useBy(at.Lane)
	if k < 0 {
		k = len(b.uses)
		b.uses = slices.Grow(b.uses, 1)[:k+1] // a retired entry keeps its maps' storage
		b.uses[k].lane = at.Lane
		add := uint64(oneHold)
		if b.state.Load()&busy == 0 { // the bit changes only under the lock, or when nothing holds b
			add |= busy
		}
		b.state.Add(add)
		b.settle()
	}
	u := &b.uses[k]
	u.last = at.Seq
	if a.Mode == Read {
		u.reads.Set(a.Lo, a.Hi, at.Seq, at.Lane.Done.Load())
	} else {
		u.writes.Set(a.Lo, a.Hi, at.Seq, at.Lane.Done.Load())
	}
}

func (b *Block) useBy(lane *Lane) int {
	for k := range b.uses {
		if b.uses[k].lane == lane {
			return k
		}
	}
	return -1
}

// Retire forgets a lane's use of b if all of it has finished. It may give b back to its owner.
func (b *Block) Retire(lane *Lane) {
	b.mu.Lock()
	k := b.useBy(lane)
	if k < 0 || b.uses[k].last > lane.Done.Load() {
		b.mu.Unlock()
		return
	}
	u := &b.uses[k]
	u.lane = nil
	u.reads.Clear()
	u.writes.Clear()
	if last := len(b.uses) - 1; k != last {
		b.uses[k], b.uses[last] = b.uses[last], b.uses[k]
	}
	b.uses = b.uses[:len(b.uses)-1]
	b.settle()
	s := b.letGo() // under the lock, so that whoever finds nothing pending finds the hold gone too
	b.mu.Unlock()
	if s&(holdBits|draining) == draining {
		b.reclaim(s)
	}
}

// settle keeps the fast paths true to the ledger after a change. b is locked.
func (b *Block) settle() {
	var sole *Lane
	if len(b.uses) == 1 && len(b.damage) == 0 {
		sole = b.uses[0].lane
	}
	if b.sole.Load() != sole {
		b.sole.Store(sole)
	}
	if len(b.uses) == 0 && len(b.damage) == 0 {
		b.state.And(^uint64(busy))
	}
}

// Pending appends to fences the last unfinished work on b and its children, on each lane.
func (b *Block) Pending(fences []Fence) []Fence {
	b.mu.Lock()
	defer b.mu.Unlock()
	for k := range b.uses {
		fences = merge(fences, Fence{b.uses[k].lane, b.uses[k].last})
	}
	for _, c := range b.children {
		fences = c.Pending(fences)
	}
	return fences
}

// Damage makes later accesses to a's span fail with cause, until it is overwritten. The caller holds r.
func (r *Ref) Damage(a *Access, cause error) {
	b := r.block
	if b == nil || a.Lo == a.Hi {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.mend(a)
	b.damage = append(b.damage, damage{*a, cause})
	b.state.Or(busy)
	b.settle()
}

// Sound reports true only if r has no damage. It takes no lock.
func (r *Ref) Sound() bool {
	return r.block == nil || r.block.state.Load()&busy == 0 || r.block.sole.Load() != nil
}

// Mend lifts the damage that a successful overwrite has replaced. The caller holds r, which is not Sound.
func (r *Ref) Mend(a *Access) {
	b := r.block
	b.mu.Lock()
	defer b.mu.Unlock()
	b.mend(a)
	b.settle()
}

func (b *Block) mend(a *Access) {
	if len(b.damage) == 0 {
		return
	}
	var left []damage
	for _, d := range b.damage {
		switch {
		case d.Lo == a.Lo && d.Hi == a.Hi && d.Pattern == a.Pattern:
		case a.Pattern != 0 || a.Hi <= d.Lo || d.Hi <= a.Lo:
			left = append(left, d)
		default:
			if d.Lo < a.Lo {
				left = append(left, damage{Access{Lo: d.Lo, Hi: a.Lo}, d.cause})
			}
			if a.Hi < d.Hi {
				left = append(left, damage{Access{Lo: a.Hi, Hi: d.Hi}, d.cause})
			}
		}
	}
	b.damage = left
}
