package mem

import (
	"slices"
	"sort"

	"github.com/tensormem/tensormem/internal/spanmap"
)

// history is the reads, or the writes, that one stream's unfinished work makes of one block. The zero value is empty.
type history struct {
	dense   spanmap.Map
	strided *stridedHistory // made when first needed, and then kept
}

// stridedHistory lists the accesses that have gaps. Indexes keep a query from scanning the list: where they lie, and where they
// lie within a period, which tells apart the blocks of a paged cache or the columns of a matrix.
type stridedHistory struct {
	entries []stridedEntry // from first on, oldest first; the others only keep their storage
	first   int
	spans   spanmap.Map
	periods []periodIndex // one for each stride of the first entry
}

// periodIndex has the number of the last work at each remainder of an address modulo period.
type periodIndex struct {
	period     int
	remainders spanmap.Map
}

type stridedEntry struct {
	seq     uint64
	storage []int
	Access
}

// add records an access by the work numbered seq. Work up to done has finished, and may be forgotten.
func (h *history) add(a *Access, seq, done uint64) {
	if a.rank == 0 {
		h.dense.Set(a.Lo, a.Hi, seq, done)
		return
	}
	if h.strided == nil {
		h.strided = new(stridedHistory)
	}
	s := h.strided
	if s.forget(done); len(s.entries) == 0 {
		s.clear()
		s.periods = slices.Grow(s.periods, a.rank)[:a.rank]
		for k := range s.periods {
			s.periods[k].period = a.axes[k].stride
			s.periods[k].remainders.Clear()
		}
	}
	s.entries = slices.Grow(s.entries, 1)[:len(s.entries)+1]
	e := &s.entries[len(s.entries)-1]
	e.seq = seq
	e.assign(a, &e.storage)
	s.spans.Set(a.Lo, a.Hi, seq, done)
	for k := range s.periods {
		p := &s.periods[k]
		first, second := a.remainders(p.period)
		p.remainders.Set(first.lo, first.hi, seq, done)
		p.remainders.Set(second.lo, second.hi, seq, done)
	}
}

// ceiling returns a number that no work which shares a byte with a exceeds.
func (s *stridedHistory) ceiling(a *Access) uint64 {
	ceiling := s.spans.Max(a.Lo, a.Hi)
	for k := range s.periods {
		p := &s.periods[k]
		first, second := a.remainders(p.period)
		ceiling = min(ceiling, max(p.remainders.Max(first.lo, first.hi), p.remainders.Max(second.lo, second.hi)))
	}
	return ceiling
}

// forget drops the entries that have finished, and closes up once they are half of the list.
func (s *stridedHistory) forget(done uint64) {
	for s.first < len(s.entries) && s.entries[s.first].seq <= done {
		s.first++
	}
	if left := len(s.entries) - s.first; s.first >= left {
		for k := range left {
			s.entries[k], s.entries[s.first+k] = s.entries[s.first+k], s.entries[k]
		}
		s.entries, s.first = s.entries[:left], 0
	}
}

func (s *stridedHistory) clear() {
	s.entries, s.first, s.periods = s.entries[:0], 0, s.periods[:0]
	s.spans.Clear()
}

// clear empties h, and keeps its storage.
func (h *history) clear() {
	if h.dense.Clear(); h.strided != nil {
		h.strided.clear()
	}
}

// latest returns the number of the last work that shares a byte with a, or floor if that is higher.
func (h *history) latest(a *Access, floor uint64) uint64 {
	if h.dense.Max(a.Lo, a.Hi) > floor {
		a.walk(func(lo, hi uintptr, run bool) bool {
			seq := h.dense.Max(lo, hi)
			if run {
				floor = max(floor, seq)
			}
			return seq > floor
		})
	}
	s := h.strided
	if s == nil || len(s.entries) == 0 {
		return floor
	}
	ceiling, live := s.ceiling(a), s.entries[s.first:]
	for k := sort.Search(len(live), func(k int) bool { return live[k].seq > ceiling }) - 1; k >= 0 && live[k].seq > floor; k-- {
		if live[k].Overlaps(a) {
			return live[k].seq
		}
	}
	return floor
}
