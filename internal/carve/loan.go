package carve

// A Loan is an allocated span of one heap that another heap carves, as if it were
// a slab. The two heaps may then be used concurrently.
type Loan[S any] struct {
	whole *Span[S] // in the lender
	first *Span[S] // in the borrower: splitting and merging keep the left span's record
}

// Slab returns the payload of the slab that the loan is part of.
func (l Loan[S]) Slab() S { return l.whole.slab }

// Borrowed reports whether s is part of a loan, and so is freed to the borrower.
func (s *Span[S]) Borrowed() bool { return s.borrowed }

// Borrow makes s, which lender has allocated, free space of h.
func (h *Heap[S]) Borrow(lender *Heap[S], s *Span[S]) Loan[S] {
	checkUsed("borrow", s.used)
	first := lender.newSpan()
	first.slab, first.offset, first.size, first.borrowed = s.slab, s.offset, s.size, true
	h.list(first)
	return Loan[S]{s, first}
}

// Return ends a loan. The spans that were cut from it stay allocated, and are the
// lender's from now on.
func (h *Heap[S]) Return(lender *Heap[S], l Loan[S]) {
	var last *Span[S]
	for s := l.first; s != nil; s = s.right() {
		if !s.used {
			h.Claim(s)
			s.marked = true
		}
		s.borrowed, last = false, s
	}
	end := l.whole.right()
	if left := l.whole.left(); left != nil {
		join(left, l.first)
	}
	join(last, end)
	lender.recycle(l.whole)
	for s := l.first; s != end; {
		next := s.right() // Free may recycle s
		if s.marked {
			s.marked = false
			lender.Free(s)
		}
		s = next
	}
}

// Stocked reports whether Alloc has a record to split a span with.
func (h *Heap[S]) Stocked() bool { return h.spare != nil }

// Stock takes a record from lender, unless h has one. Records go to the lender
// with each Return, so a borrower that made its own would make them for ever.
func (h *Heap[S]) Stock(lender *Heap[S]) {
	if h.spare == nil {
		h.recycle(lender.newSpan())
	}
}
