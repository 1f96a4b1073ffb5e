package mem

import (
	"unsafe"

	"github.com/tensormem/tensormem/shape"
)

// Mode is what an access does with the bytes.
type Mode uint8

// The modes of access.
const (
	Read      Mode = iota
	Write          // may read too, or leave some elements as they are
	Overwrite      // sets every element
)

// Part is some indices of one axis of a tensor. They are in any order, and may repeat. With a nil list it is the whole tensor.
type Part struct {
	Axis    int
	Indices []int
}

// Access is a use of some bytes of a block. It is large, so it is set in place and passed by pointer.
type Access struct {
	Block *Block // whose ledger it goes in; nil for memory that Go manages
	Mode  Mode
	// IgnoreDamage says that the access is only to be ordered: what it finds in the memory does not matter.
	IgnoreDamage bool

	buffer unsafe.Pointer // the start of host memory, for the race detector

	// If indices is not nil, only those steps of the box's axis picked are used. They count from its end if backwards is set.
	backwards bool
	picked    int
	indices   []int
	box
}

// box is runs of width bytes, which start at Lo plus any number of steps along each axis.
type box struct {
	Lo, Hi uintptr // the addresses that it spans, gaps included
	rank   int     // 0 if there are no gaps, and then width and axes mean nothing
	width  int
	axes   [shape.MaxRank]axis // by falling stride
}

// axis is n steps of stride bytes. Both are positive.
type axis struct{ n, stride int }

// Ledger is the block in whose ledger the uses of r go, or nil for memory that Go manages.
func (r *Ref) Ledger() *Block {
	if r.block != nil {
		if shared := r.block.shared.Load(); shared != nil {
			return shared
		}
	}
	return r.block
}

// SetDense makes a an access to the bytes of r from offset lo up to hi.
func (a *Access) SetDense(r *Ref, lo, hi int, mode Mode) {
	a.Block, a.Mode, a.IgnoreDamage, a.indices, a.rank = r.Ledger(), mode, false, nil, 0
	a.buffer, a.Lo, a.Hi = r.ptr, r.Address()+uintptr(lo), r.Address()+uintptr(hi)
}

// Set makes a an access to the elements of a layout over r, which have that many bits. part, if not nil, narrows it, and its
// indices must not change while a is used. A byte that two 4-bit elements share counts as used if either is.
func (a *Access) Set(r *Ref, l *shape.Layout, bits int, part *Part, mode Mode) {
	if part != nil && part.Indices == nil {
		part = nil
	}
	lo, hi := l.Span()
	if lo == hi || part != nil && len(part.Indices) == 0 {
		a.SetDense(r, 0, 0, mode)
		return
	}
	if a.SetDense(r, toBytes(lo, bits), toBytes(hi, bits), mode); part != nil || hi-lo != l.Len() {
		a.setGaps(l, bits, part)
	}
}

// toBytes is the size of n elements, rounded up.
func toBytes(n, bits int) int {
	if bits < 8 {
		return (n + 1) / 2
	}
	return n * (bits / 8)
}

// setGaps sorts and merges the axes of l.
func (a *Access) setGaps(l *shape.Layout, bits int, part *Part) {
	var sorted [shape.MaxRank]struct {
		axis
		picked bool
	}
	count := 0
	for k := range l.Rank() {
		n, signed := l.Axis(k)
		stride := max(signed, -signed)
		if n == 1 || stride == 0 {
			continue
		}
		at := count
		for ; at > 0 && sorted[at-1].stride < stride; at-- {
			sorted[at] = sorted[at-1]
		}
		sorted[at].axis, sorted[at].picked = axis{n, stride}, part != nil && part.Axis == k && (bits >= 8 || stride%2 == 0)
		if count++; sorted[at].picked {
			a.indices, a.backwards = part.Indices, signed < 0
		}
	}
	width := 1
	for ; count > 0 && !sorted[count-1].picked && sorted[count-1].stride <= width; count-- {
		width += (sorted[count-1].n - 1) * sorted[count-1].stride
	}
	a.width = toBytes(width, bits)
	for k, s := range sorted[:count] {
		x := axis{s.n, toBytes(s.stride, bits)}
		if k > 0 && !s.picked && !sorted[k-1].picked && sorted[k-1].stride == s.n*s.stride {
			a.axes[a.rank-1] = axis{a.axes[a.rank-1].n * x.n, x.stride}
			continue
		}
		if s.picked {
			a.picked = a.rank
		}
		a.axes[a.rank] = x
		a.rank++
	}
}

// Empty reports whether a uses no byte.
func (a *Access) Empty() bool { return a.Lo == a.Hi }

// assign makes a a copy of from that does not depend on the caller's indices. It reuses storage, if that is not nil.
func (a *Access) assign(from *Access, storage *[]int) {
	a.Mode, a.backwards, a.picked, a.box, a.indices = from.Mode, from.backwards, from.picked, from.box, nil
	if from.indices != nil {
		*storage = append((*storage)[:0], from.indices...)
		a.indices = *storage
	}
}

// eachBox calls visit with the boxes that make up a, until that returns false. It reports whether none did.
func (a *Access) eachBox(visit func(b box) bool) bool {
	if a.indices == nil {
		return visit(a.box)
	}
	b, whole := a.box, a.axes[a.picked]
	for rest := a.indices; len(rest) > 0; {
		first, n := rest[0], 1
		for n < len(rest) && rest[n] == first+n {
			n++
		}
		if rest = rest[n:]; a.backwards {
			first = whole.n - first - n
		}
		b.axes[a.picked].n = n
		b.Lo = a.Lo + uintptr(first*whole.stride)
		b.Hi = a.Hi - uintptr((whole.n-first-n)*whole.stride)
		if !visit(b) {
			return false
		}
	}
	return true
}

// walk shows visit ever smaller spans of a, down to its runs, which have no gaps. It goes into a span only if visit returns true.
func (a *Access) walk(visit func(lo, hi uintptr, run bool) bool) {
	a.eachBox(func(b box) bool {
		if b.rank == 0 {
			visit(b.Lo, b.Hi, true)
		} else {
			b.bisect(b.Lo, 0, b.axes[0].n, visit)
		}
		return true
	})
}

// bisect walks n steps of axis k, from lo.
func (b *box) bisect(lo uintptr, k, n int, visit func(lo, hi uintptr, run bool) bool) {
	stride := b.axes[k].stride
	hi := lo + uintptr((n-1)*stride+b.extent(k+1))
	switch last := k == b.rank-1; {
	case last && (n == 1 || stride <= b.width):
		visit(lo, hi, true)
	case n == 1:
		b.bisect(lo, k+1, b.axes[k+1].n, visit)
	case visit(lo, hi, false):
		b.bisect(lo, k, n/2, visit)
		b.bisect(lo+uintptr(n/2*stride), k, n-n/2, visit)
	}
}

// extent is the number of bytes spanned by the axes from k inwards.
func (b *box) extent(k int) int {
	size := b.width
	for _, x := range b.axes[k:b.rank] {
		size += (x.n - 1) * x.stride
	}
	return size
}

// span is the addresses, or remainders of addresses, from lo up to hi.
type span struct{ lo, hi uintptr }

// remainders covers the remainders of b's addresses modulo period. The second span is empty unless they wrap around.
func (b *box) remainders(period int) (first, second span) {
	size := int(b.Hi - b.Lo)
	for _, x := range b.axes[:b.rank] {
		if x.stride%period == 0 {
			size -= (x.n - 1) * x.stride
		}
	}
	p := uintptr(period)
	if size >= period {
		return span{0, p}, span{}
	}
	lo := b.Lo % p
	hi := lo + uintptr(size)
	return span{lo, min(hi, p)}, span{0, max(hi, p) - p}
}
