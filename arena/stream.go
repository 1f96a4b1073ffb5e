package arena

import (
	"slices"

	"github.com/tensormem/tensormem/internal/carve"
	"github.com/tensormem/tensormem/internal/mem"
)

// A block for a stream can take over the memory of freed blocks that only queued work still uses, and inherits that work.
// If the work is all on the same stream that costs nothing. If it is on another, the stream must wait for that one, so a few more
// slabs are preferred. Such a block is taken over only once the stream's freed blocks have piled up, or when memory has run out.
const (
	// recentlyFreed is how many freed blocks the fast path looks at. The slow path looks at all of them.
	recentlyFreed = 32
	// A stream's blocks may pile up behind other streams to this many bytes, or to this many times the request.
	pileBytes  = 16 << 20
	pileBlocks = 4
)

// takeover is the state of one search. It is kept in the arena, under its lock, so that searching makes no garbage.
type takeover struct {
	candidates []*allocation
	fences     []mem.Fence
}

// takeOver returns an allocation of need bytes over freed blocks, looking at no more than most of them, or nil. If anyWork is
// set, it takes blocks from any slab with work on any stream. The caller must have the result inherit. a is locked.
func (a *Arena) takeOver(stream *mem.Timeline, need, most int, anyWork bool) *allocation {
	if stream == nil || need == 0 || a.origin.Guard {
		return nil
	}
	t, class := &a.takeover, a.classOf(4*need)
	defer func() { t.candidates = slices.Delete(t.candidates, 0, len(t.candidates)) }()
	// Those whose work is all on this stream go to the front.
	own, piled := 0, 0
	for _, l := range a.draining[max(len(a.draining)-most, 0):] {
		if l.span == nil || l.span.Borrowed() || !anyWork && l.span.Slab().pool.class > class {
			continue
		}
		var onlyQueued bool
		if t.fences, onlyQueued = l.OnlyQueued(t.fences[:0]); !onlyQueued || l.Stuck() {
			continue
		}
		switch {
		case !slices.ContainsFunc(t.fences, func(f mem.Fence) bool { return f.Timeline != stream && !f.Passed() }):
			t.candidates = append(t.candidates, l)
			t.candidates[own], t.candidates[len(t.candidates)-1] = l, t.candidates[own]
			own++
		case anyWork || l.stream == stream:
			t.candidates = append(t.candidates, l)
			piled += l.span.Size()
		}
	}
	l := a.cutAcross(t.candidates[:own], need)
	if l == nil && own < len(t.candidates) && (anyWork || piled >= max(pileBytes, pileBlocks*need)) {
		l = a.cutAcross(t.candidates, need)
	}
	return l
}

// cutAcross cuts need bytes from the smallest run of freed blocks and free spans that has them. a is locked.
func (a *Arena) cutAcross(freed []*allocation, need int) *allocation {
	for _, l := range freed {
		l.span.Mark()
	}
	var best carve.Run[*slab]
	for _, l := range freed {
		run, ok := l.span.Slab().pool.heap.TakeRun(l.span)
		if ok && run.Size >= need && (best.First == nil || run.Size < best.Size) {
			best = run
		}
	}
	if best.First == nil {
		return nil
	}
	s, lo := best.First.Slab(), best.First.Offset()
	next := a.newAllocation()
	for _, l := range freed {
		if at := l.span.Offset(); l.span.Slab() == s && lo <= at && at < lo+need {
			next.inherited = l.Pending(next.inherited)
			left := max(at+l.span.Size()-(lo+need), 0)
			a.stats.Waiting -= int64(l.size - min(l.size, left))
			if l.size = min(l.size, left); left == 0 {
				l.span = nil
			}
		}
	}
	return next.over(s.pool.heap.AllocAcross(best.First, need))
}

// inherit makes the work on the blocks that r took over pending on r. It fails only if the arena has been closed. No lock is held.
func inherit(r *mem.Ref) error {
	if err := r.Hold(); err != nil {
		return ErrClosed
	}
	defer r.Drop()
	if l := r.Block().Owner.(*allocation); len(l.inherited) > 0 {
		r.Inherit(r.Size(), l.inherited)
		l.inherited = slices.Delete(l.inherited, 0, len(l.inherited))
	}
	return nil
}
