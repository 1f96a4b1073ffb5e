package arena

import (
	"github.com/tensormem/tensormem/internal/carve"
	"github.com/tensormem/tensormem/internal/mem"
)

const (
	largestLoan   = 1 << 20
	loanShare     = 64 // a loan is at most this share of the limit
	blocksPerLoan = 4  // a block that is a larger share of a loan comes from the shared pools
	maxLoans      = 16 // for each cache
	// loansAfterContention is how many loans a cache may take after it has found the arena's lock taken.
	loansAfterContention = 2 * maxLoans
)

func loanSize(limit int64) int {
	if limit == 0 {
		return largestLoan
	}
	return int(min(limit/loanShare, largestLoan))
}

// localHeap is free space that a cache has borrowed from the shared pools, so that processors whose sizes vary do not take
// turns at the arena's lock. Every flush returns the loans, so they never cause growth or a refusal. It is under its cache's lock.
type localHeap struct {
	heap      carve.Heap[*slab]
	loans     []carve.Loan[*slab]
	spare     []*allocation
	loansLeft int
}

// cut returns an allocation of need bytes, or nil if that takes more space or records than h has.
func (h *localHeap) cut(need int) *allocation {
	n := len(h.spare)
	if n == 0 || need == 0 || !h.heap.Stocked() {
		return nil
	}
	s := h.heap.Alloc(need)
	if s == nil {
		return nil
	}
	l := h.spare[n-1]
	h.spare = h.spare[:n-1]
	return l.over(s)
}

func (h *localHeap) free(l *allocation) {
	h.heap.Free(l.span)
	l.span, l.region = nil, mem.Region{}
	h.spare = append(h.spare, l)
}

// borrowAndCut serves need bytes from c's local heap, if the arena's lock has lately been contended. c and a are locked.
func (c *cache) borrowAndCut(a *Arena, need int, contended bool) *allocation {
	if need == 0 || need > a.loanSize/blocksPerLoan || c.local == nil && !contended {
		return nil
	}
	if c.local == nil {
		c.local = &localHeap{loans: make([]carve.Loan[*slab], 0, maxLoans)}
	}
	h := c.local
	if contended {
		h.loansLeft = loansAfterContention
	}
	if len(h.loans) > 0 {
		if l := h.stockAndCut(a, h.loans[0].Slab().pool, need); l != nil {
			return l
		}
	}
	if len(h.loans) == maxLoans {
		h.returnLoans(a)
	}
	for size := a.loanSize; h.loansLeft > 0 && size >= 2*need; size /= 2 {
		// The loan may come to hold the smallest of blocks, so it is placed as one.
		if s := a.cutSpan(a.round(size), smallestClass); s != nil {
			h.loansLeft--
			h.loans = append(h.loans, h.heap.Borrow(&s.Slab().pool.heap, s))
			return h.stockAndCut(a, s.Slab().pool, need)
		}
	}
	return nil
}

// stockAndCut is cut, with records from the arena if need be. a is locked.
func (h *localHeap) stockAndCut(a *Arena, p *pool, need int) *allocation {
	if len(h.spare) == 0 {
		h.spare = append(h.spare, a.newAllocation())
	}
	h.heap.Stock(&p.heap)
	return h.cut(need)
}

// returnLoans gives the arena all of h's space and records. a is locked.
func (h *localHeap) returnLoans(a *Arena) {
	for _, loan := range h.loans {
		h.heap.Return(&loan.Slab().pool.heap, loan)
	}
	a.spare = append(a.spare, h.spare...)
	clear(h.loans)
	h.loans, h.spare = h.loans[:0], h.spare[:0]
}
