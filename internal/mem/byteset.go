package mem

import "math/bits"

// byteSet is a set of addresses within a span, as a bitmap. Pages that are wholly in or out of it take no room.
type byteSet struct {
	span
	pages []*bitPage // nil for an empty page
	count int
}

const pageBits = 32 << 10

type bitPage struct {
	words [pageBits / 64]uint64
	count int
}

// fullPage is shared by all sets, and never changed.
var fullPage = func() *bitPage {
	p := &bitPage{count: pageBits}
	for k := range p.words {
		p.words[k] = ^uint64(0)
	}
	return p
}()

func newByteSet(lo, hi uintptr) *byteSet {
	return &byteSet{span: span{lo, hi}, pages: make([]*bitPage, (hi-lo+pageBits-1)/pageBits)}
}

// eachPage calls visit with the pages that [lo,hi) meets, and the bits of each that it has.
func (s *byteSet) eachPage(lo, hi uintptr, visit func(page, from, to int)) {
	if lo, hi = max(lo, s.lo), min(hi, s.hi); lo >= hi {
		return
	}
	first, end := int(lo-s.lo), int(hi-s.lo)
	for k := first / pageBits; k*pageBits < end; k++ {
		visit(k, max(first-k*pageBits, 0), min(end-k*pageBits, pageBits))
	}
}

// mask selects the bits of a word that lie in [from,to).
func mask(word, from, to int) uint64 {
	return ^uint64(0) << max(from-word*64, 0) & (^uint64(0) >> max(word*64+64-to, 0))
}

func (s *byteSet) hasAny(lo, hi uintptr) (found bool) {
	s.eachPage(lo, hi, func(k, from, to int) {
		for w := from / 64; s.pages[k] != nil && !found && w*64 < to; w++ {
			found = s.pages[k].words[w]&mask(w, from, to) != 0
		}
	})
	return found
}

// setAll puts a's bytes in the set, or takes them out.
func (s *byteSet) setAll(a *Access, in bool) {
	a.walk(func(lo, hi uintptr, run bool) bool {
		if run {
			s.eachPage(lo, hi, func(k, from, to int) { s.setBits(k, from, to, in) })
		}
		return lo < s.hi && s.lo < hi
	})
}

func (s *byteSet) setBits(k, from, to int, in bool) {
	p, uniform := s.pages[k], (*bitPage)(nil)
	if in {
		uniform = fullPage
	}
	if p == uniform {
		return
	}
	s.count -= p.len()
	if to-from < pageBits {
		p = p.writable()
		for w := from / 64; w*64 < to; w++ {
			p.count -= bits.OnesCount64(p.words[w])
			if p.words[w] &^= mask(w, from, to); in {
				p.words[w] |= mask(w, from, to)
			}
			p.count += bits.OnesCount64(p.words[w])
		}
	}
	if to-from == pageBits || p.count == uniform.len() {
		p = uniform
	}
	s.pages[k] = p
	s.count += p.len()
}

func (p *bitPage) len() int {
	if p == nil {
		return 0
	}
	return p.count
}

// writable returns a page with p's bits that is not shared.
func (p *bitPage) writable() *bitPage {
	switch p {
	case nil:
		return new(bitPage)
	case fullPage:
		return new(*fullPage)
	}
	return p
}
