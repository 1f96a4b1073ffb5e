package mem

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

// ErrDamaged is view.ErrDamaged.
var ErrDamaged = errors.New("the contents are unspecified since a copy to them failed")

// damage marks the destination of a failed copy, until each of its bytes has been overwritten.
type damage struct {
	Access
	left *byteSet // the bytes that are still damaged; nil while that is all of them
	err  error
}

// CheckDamage fails if an access to r would see damage. The caller holds r.
func (r *Ref) CheckDamage(a *Access) error {
	var room [16]Fence
	_, err := r.conflicts(a, room[:0])
	return err
}

// checkDamage fails if a would see damage. b is locked.
func (b *Block) checkDamage(a *Access) error {
	if a.Mode == Overwrite || a.IgnoreDamage {
		return nil
	}
	for k := range b.damage {
		if d := &b.damage[k]; d.touches(a) {
			return d.err
		}
	}
	return nil
}

func (d *damage) touches(a *Access) (found bool) {
	if overlaps := d.Overlaps(a); !overlaps || d.left == nil {
		return overlaps
	}
	a.walk(func(lo, hi uintptr, run bool) bool {
		found = found || run && d.left.hasAny(lo, hi)
		return !found && lo < d.Hi && d.Lo < hi
	})
	return found
}

// repair takes a's bytes out of the damage, and reports whether none is left.
func (d *damage) repair(a *Access) bool {
	if !d.Overlaps(a) {
		return false
	}
	if a.covers(&d.box) {
		return true
	}
	if d.left == nil {
		d.left = newByteSet(d.Lo, d.Hi)
		d.left.setAll(&d.Access, true)
	}
	d.left.setAll(a, false)
	return d.left.count == 0
}

// covers is a quick test that a has every byte of b. It may miss that it does.
func (a *Access) covers(b *box) bool {
	if a.rank == 0 {
		return a.Lo <= b.Lo && b.Hi <= a.Hi
	}
	return a.indices == nil && a.Lo == b.Lo && a.Hi == b.Hi && slices.Equal(a.axes[:a.rank], b.axes[:b.rank])
}

// Sound reports true only if r has no damage. It takes no lock.
func (r *Ref) Sound() bool {
	b := r.Ledger()
	return (b == nil || b.state.Load()&busy == 0 || b.sole.Load() != nil) && !r.isPinnedInPlace()
}

// Overwritten records how an overwrite of a's bytes in r ended. With no cause it lifts their damage. With one, the copy failed
// part way, and reading them fails until they are overwritten. The caller holds r.
func (r *Ref) Overwritten(a *Access, cause error) {
	if a.Empty() {
		return
	}
	var err error
	switch {
	case errors.Is(cause, context.Canceled), errors.Is(cause, context.DeadlineExceeded):
		err = fmt.Errorf("%w: it was cancelled", ErrDamaged) // a later reader must not take that for its own context's end
	case cause != nil:
		err = fmt.Errorf("%w: %w", ErrDamaged, cause)
	}
	a.Block.overwritten(a, err)
	for _, p := range r.pinnedInPlace(a) {
		p.block.overwritten(a, err)
	}
}

func (b *Block) overwritten(a *Access, err error) {
	if b == nil || err == nil && b.state.Load()&busy == 0 { // there is no damage, and the lock would hide races
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	kept := 0
	for k := range b.damage {
		if !b.damage[k].repair(a) {
			b.damage[kept] = b.damage[k]
			kept++
		}
	}
	b.damage = slices.Delete(b.damage, kept, len(b.damage))
	if err != nil {
		b.damage = append(b.damage, damage{err: err})
		b.damage[kept].assign(a, new([]int))
		b.state.Or(busy)
	}
	b.updateFastPaths()
}
