package tensor

import (
	"sync"
	"unsafe"

	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/internal/race"
)

// scalar is room for one element of any dtype. The source of a copy escapes, so it cannot be on the stack.
//
// The race detector is shown neither the pool, which would order two fills and so hide a race between them, nor the writes
// that the pool orders.
type scalar [2]uint64

func scalarOf[T dtype.Element](x T) (s scalar) {
	*(*T)(unsafe.Pointer(&s)) = x
	return s
}

var scalars sync.Pool

//go:norace
func borrowScalar(value scalar) *scalar {
	race.Hide()
	s, ok := scalars.Get().(*scalar)
	race.Show()
	if ok {
		race.Acquire(unsafe.Pointer(s))
	} else {
		s = new(scalar)
		race.Release(unsafe.Pointer(s)) // the detector counts allocating as a write
	}
	s[0], s[1] = value[0], value[1]
	return s
}

func (s *scalar) giveBack() {
	race.Hide()
	scalars.Put(s)
	race.Show()
}
