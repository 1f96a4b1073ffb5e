package carve

// The lists that a span can be in at once, as indexes into its links.
const (
	inClass = iota
	beside
)

type link[S any] struct{ prev, next *Span[S] }

// ring is a circular list, threaded through one of each span's links.
type ring[S any] struct{ head *Span[S] }

func (r *ring[S]) pushBack(s *Span[S], by int) {
	if r.head == nil {
		s.links[by] = link[S]{s, s}
		r.head = s
		return
	}
	last := r.head.links[by].prev
	s.links[by] = link[S]{last, r.head}
	last.links[by].next = s
	r.head.links[by].prev = s
}

func (r *ring[S]) remove(s *Span[S], by int) {
	l := s.links[by]
	if l.next == s {
		r.head = nil
		return
	}
	l.prev.links[by].next = l.next
	l.next.links[by].prev = l.prev
	if r.head == s {
		r.head = l.next
	}
}
