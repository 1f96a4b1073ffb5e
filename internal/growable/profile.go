package growable

import (
	"github.com/tensormem/tensormem/internal/mem"
	"github.com/tensormem/tensormem/view"
)

// record is a block that owns no memory.
type record struct{ mem.Block }

func newRecord(origin *mem.Origin) *mem.Block {
	r := new(record)
	r.Owner, r.Origin = r, origin
	return &r.Block
}

// Free implements mem.Owner.
func (*record) Free() {}

// Drain implements mem.Owner.
func (*record) Drain() {}

// Reclaim implements mem.Owner.
func (*record) Reclaim(bool) {}

// profile shows a buffer to observers as one allocation for each time that it grew, so that its bytes appear at the calls that
// committed them.
type profile struct {
	allocator view.Allocator
	origin    *mem.Origin
	region    mem.Region
	steps     []step // by address
}

// step is the bytes from lo up to hi.
type step struct {
	lo, hi int
	block  *mem.Block
}

func (p *profile) add(lo, hi int) {
	if !mem.Observed() {
		return
	}
	var r mem.Ref
	r.Set(newRecord(p.origin), 0, &p.region, hi)
	p.steps = append(p.steps, step{lo, hi, r.Block()})
	mem.Report(r.Borrow(lo, hi-lo), hi-lo, p.allocator)
}

// pop ends the last step.
func (p *profile) pop(cause mem.Cause) step {
	last := p.steps[len(p.steps)-1]
	p.steps = p.steps[:len(p.steps)-1]
	_ = last.block.End(0, cause) // nothing else can have ended it
	return last
}

func (p *profile) resize(from, to int) {
	if to > from {
		p.add(from, to)
	}
	for len(p.steps) > 0 && p.steps[len(p.steps)-1].hi > to {
		if last := p.pop(mem.Freed); last.lo < to {
			p.add(last.lo, to)
		}
	}
}

func (p *profile) close(cause mem.Cause) {
	for len(p.steps) > 0 {
		p.pop(cause)
	}
}
