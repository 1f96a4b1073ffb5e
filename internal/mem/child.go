package mem

import (
	"slices"
	"sync"
)

// child is a block over another one's memory, with generations of its own. It holds its parent, and
// ends when the parent's generation does.
type child struct {
	Block
	parent *Block
	index  int // in parent.children, or -1; guarded by the parent's lock

	// Guarded by the block's lock.
	gen     uint64 // the live generation
	claimed bool   // the parent is ending it
}

// spare recycles children, so that the steady state does not allocate. A sync.Pool would lose them to each collection.
var spare struct {
	sync.Mutex
	children []*child
}

// Child returns a reference to r's memory that can be renewed or freed without making r stale, and goes stale with r.
// Nothing else may use r's memory from then on.
func (r Ref) Child() (Ref, error) { return r.child(false) }

// Alias is Child for memory that is still used through r too. The two share a ledger, so their uses are ordered.
func (r Ref) Alias() (Ref, error) { return r.child(true) }

func (r Ref) child(alias bool) (Ref, error) {
	if r.block == nil {
		return r.adopt(), nil
	}
	if err := r.Hold(); err != nil {
		return Ref{}, err
	}
	b := r.block
	c := newChild(b.Origin.Guard)
	gen := c.start(b, b.Origin)
	if alias {
		c.shared.Store(r.Ledger())
		c.state.Or(busy) // so that every access consults the shared ledger
	}

	b.mu.Lock()
	live := b.watch(r.gen)
	if live {
		c.index, b.children = len(b.children), append(b.children, c)
	}
	b.mu.Unlock()
	if !live {
		_ = c.End(gen, Freed) // nobody else knows of it
		return Ref{}, b.stale()
	}
	var room [4]Fence
	inherited := r.Ledger().appendInherited(room[:0])
	r.block, r.gen, r.flags = &c.Block, gen, r.flags&^borrowed
	if !alias && len(inherited) > 0 && r.Hold() == nil {
		r.Inherit(r.size, inherited)
		r.Drop()
	}
	return r, nil
}

// adopt is Child for memory that Go manages, which has no end to follow.
func (r Ref) adopt() Ref {
	c := newChild(false)
	r.block, r.gen, r.flags = &c.Block, c.start(nil, new(Origin)), r.flags&^borrowed
	return r
}

func newChild(traced bool) (c *child) {
	spare.Lock()
	if n := len(spare.children); n > 0 && !traced {
		c, spare.children = spare.children[n-1], spare.children[:n-1]
	}
	spare.Unlock()
	if c == nil {
		c = new(child)
		c.Owner = c
	}
	if traced {
		c.Trace()
	}
	return c
}

func (c *child) start(parent *Block, origin *Origin) (gen uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.parent, c.index, c.Origin, c.gen, c.claimed = parent, -1, origin, c.Generation(), false
	return c.gen
}

// Renew makes the views of a reference from Child stale, but keeps its memory, which may be used again once Idle.
// It reports false if r was stale already.
func (r *Ref) Renew() bool {
	c := r.block.Owner.(*child)
	c.mu.Lock()
	if c.claimed || c.Generation() != r.gen {
		c.mu.Unlock()
		return false
	}
	// The hold keeps the record ours while listeners run, should the parent end meanwhile.
	s := c.state.Add(oneGen + oneHold)
	r.gen = s & genBits
	c.gen = r.gen
	c.mu.Unlock()
	if s&watched != 0 {
		c.notify(Freed)
	}
	c.drop(false) // the caller may have a lock, under which no user's Release may run
	return true
}

// Idle reports that r is live, and that nothing holds its memory or has damaged it.
func (r *Ref) Idle() bool {
	idle := r.block.state.Load()&^watched == r.gen
	r.block.acquireHolds()
	return idle
}

// claimChild returns a child that is still to be ended, and its generation.
func (b *Block) claimChild() (*child, uint64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, c := range slices.Backward(b.children) {
		c.mu.Lock()
		claimed, gen := c.claimed, c.gen
		c.claimed = true
		c.mu.Unlock()
		if !claimed {
			return c, gen
		}
	}
	return nil, 0
}

// Drain implements Owner.
func (c *child) Drain() {}

// Free implements Owner.
func (c *child) Free() { c.Reclaim(true) }

// Reclaim implements Owner.
func (c *child) Reclaim(direct bool) {
	b := c.parent
	if b != nil {
		b.mu.Lock()
		if last := len(b.children) - 1; c.index >= 0 {
			b.children[last].index = c.index
			b.children[c.index], b.children[last] = b.children[last], nil
			b.children = b.children[:last]
		}
		b.mu.Unlock()
		defer b.drop(direct)
	}
	c.parent, c.Origin = nil, nil
	c.shared.Store(nil)
	if c.sites.Load() == nil {
		spare.Lock()
		spare.children = append(spare.children, c)
		spare.Unlock()
	}
}

// TrimRecords drops the records that are kept for later children.
func TrimRecords() {
	spare.Lock()
	defer spare.Unlock()
	spare.children = nil
}
