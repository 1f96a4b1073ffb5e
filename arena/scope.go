package arena

import (
	"errors"
	"fmt"
	"slices"

	"github.com/tensormem/tensormem/internal/mem"
	"github.com/tensormem/tensormem/shape"
	"github.com/tensormem/tensormem/view"
)

// A scope's chunks start at a page, double up to a mebibyte, and then grow by an eighth.
const (
	chunkLeast    = 4 << 10
	chunkDoubling = 1 << 20
	chunkShare    = 8
)

// Scope is a [view.Allocator] whose views all end together, at Reset. It suits the temporaries of one request. It keeps
// no more than about three times what its largest cycle used, and its views go stale when its allocator is closed.
//
// One goroutine at a time may use a Scope, though any may use its views. It must not be copied.
type Scope struct {
	current mem.Ref // the last of used, or empty when the next view needs another chunk
	offset  int
	mask    int // the alignment, less one

	from        view.Allocator
	used, spare []chunk
	cycle, last int         // bytes of the views in chunks before current, and in all of the previous cycle
	fences      []mem.Fence // transfers on views that were reset
	guard       bool
	closed      bool
}

// chunk is an allocation of the scope's, and the reference with generations of its own that views are cut from.
type chunk struct{ whole, ref mem.Ref }

// NewScope returns a scope that takes its memory from a, as it needs it.
func NewScope(a view.Allocator) *Scope { return &Scope{from: a} }

// Allocate implements [view.Allocator]. Most programs call [view.New] instead.
func (s *Scope) Allocate(size int) (b view.Buffer, err error) {
	if size <= 0 || size > s.current.Size()-s.offset || s.current.Check() != nil {
		if err := s.advance(size); err != nil {
			return view.Buffer{}, fmt.Errorf("arena: scope: %w", err)
		}
	}
	(*mem.Ref)(&b).SetBorrowed(&s.current, s.offset, size)
	s.offset += (size + s.mask) &^ s.mask
	return b, nil
}

// advance makes current a live chunk with room for size bytes.
func (s *Scope) advance(size int) error {
	switch {
	case s.closed:
		return ErrClosed
	case s.from == nil || size < 0:
		return fmt.Errorf("%d bytes from allocator %T: %w", size, s.from, shape.ErrInvalid)
	case size == 0 && s.current.Block() != nil && s.current.Check() == nil:
		return nil
	}
	c, ok := s.reuse(size)
	if !ok {
		var err error
		if c, err = s.fetch(size); err != nil {
			return err
		}
	}
	s.used = append(s.used, c)
	s.cycle += s.offset
	s.current, s.offset, s.mask = c.ref, 0, c.ref.Location().Align()-1
	if s.guard = c.ref.Traced(); s.guard {
		s.current = c.ref.Borrow(0, size) // no neighbours, so that an overrun meets the guard page
	}
	return nil
}

// reuse takes a spare chunk that fits.
func (s *Scope) reuse(size int) (chunk, bool) {
	for k := range s.spare {
		c := s.spare[k]
		if c.ref.Size() < size {
			continue
		}
		if !c.ref.Idle() {
			mem.Poll()
		}
		if c.ref.Idle() {
			s.spare = slices.Delete(s.spare, k, k+1)
			return c, true
		}
	}
	return chunk{}, false
}

// fetch gives back the spare chunks, none of which will do, and allocates one.
func (s *Scope) fetch(size int) (chunk, error) {
	outgrown := 0 // the largest chunk that must be kept although it is too small: doubling it bounds their sum
	s.spare = slices.DeleteFunc(s.spare, func(c chunk) bool {
		if c.whole.IsBorrowed() && c.whole.Block() != nil && c.ref.Check() == nil {
			if c.ref.Size() < size {
				outgrown = max(outgrown, c.ref.Size())
			}
			return false // another scope would not take it back
		}
		c.free()
		return true
	})
	ample := size
	if cycle := s.cycle + s.offset; size > 0 && !s.guard {
		ample = max(size, chunkLeast, min(cycle, chunkDoubling), cycle/chunkShare, s.last-cycle, 2*outgrown)
	}
	b, err := s.ask(size, ample)
	if err != nil {
		return chunk{}, err
	}
	c := chunk{whole: mem.Ref(b)}
	if b.Size() < size {
		err = fmt.Errorf("asked for %d bytes and got %d: %w", ample, b.Size(), view.ErrTooSmall)
	} else {
		c.ref, err = c.whole.Child()
	}
	if err != nil {
		c.free()
	}
	return c, err
}

// ask allocates ample bytes, or else size. An arena is not left to wait for transfers over the difference.
func (s *Scope) ask(size, ample int) (b view.Buffer, err error) {
	if a, ok := s.from.(*Arena); ok && ample > size {
		b, err = a.offer(ample)
	} else {
		b, err = s.from.Allocate(ample)
	}
	if errors.Is(err, ErrNoMemory) && ample > size {
		return s.from.Allocate(size)
	}
	return b, err
}

// free fails only where the allocator has ended the chunk first.
func (c *chunk) free() {
	_ = c.ref.Free()
	_ = c.whole.Free()
}

// Reset makes every view of the scope stale, and keeps the memory for the next ones. It never waits: a chunk that
// transfers still use goes back to the allocator, which reuses it when they end.
func (s *Scope) Reset() error {
	if s.closed {
		return fmt.Errorf("arena: scope: reset: %w", ErrClosed)
	}
	s.fences = slices.DeleteFunc(s.fences, mem.Fence.Passed)
	for k := range s.used {
		c := &s.used[k]
		keep := !s.guard && c.ref.Size() > 0 && c.ref.Renew()
		if !keep || !c.ref.Idle() {
			if c.ref.Check() == nil {
				s.fences = c.ref.Block().Pending(s.fences)
			}
			keep = keep && c.whole.IsBorrowed()
		}
		if keep {
			s.spare = append(s.spare, *c)
		} else {
			c.free()
		}
	}
	clear(s.used)
	s.used, s.last = s.used[:0], s.cycle+s.offset
	s.current, s.offset, s.cycle = mem.Ref{}, 0, 0
	return nil
}

// Close makes every view of the scope stale, waits for the transfers that use them, and gives the memory back to the
// allocator. Closing again does nothing.
func (s *Scope) Close() error {
	if s.closed {
		return nil
	}
	err := s.Reset()
	for k := range s.spare {
		s.spare[k].free()
	}
	err = errors.Join(err, mem.WaitAll(s.fences))
	*s = Scope{closed: true}
	if err != nil {
		return fmt.Errorf("arena: scope: close: %w", err)
	}
	return nil
}
