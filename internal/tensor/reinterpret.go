package tensor

import (
	"fmt"
	"math"

	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/shape"
)

// Reinterpret makes t a view of the same bytes as another dtype. After an error t is of no use.
func (t *Value) Reinterpret(dt dtype.DType) error {
	if t.dtype == dtype.Invalid {
		return errZero
	}
	if _, err := Sized(dt, 0); err != nil {
		return err
	}
	from, to := t.dtype.Bits(), dt.Bits()
	if from == to {
		t.setDType(dt)
		return nil
	}
	l, last, empty := &t.layout, t.layout.Rank()-1, t.layout.Len() == 0
	if n, stride := l.Axis(last); last < 0 || n > 1 && stride != 1 && !empty {
		return fmt.Errorf("changing the element size needs a contiguous last axis, which %s lacks: %w", l.String(), shape.ErrNeedsCopy)
	}

	// rescale counts n old elements in new ones.
	exact, fits := true, true
	rescale := func(n int) int {
		if from < to {
			exact = exact && n%(to/from) == 0
			return n / (to / from)
		}
		fits = fits && max(n, -n) <= math.MaxInt/(from/to)
		return n * (from / to)
	}
	var dims, strides [shape.MaxRank]int
	for k := range last {
		if dims[k], strides[k] = l.Axis(k); dims[k] > 1 && !empty {
			strides[k] = rescale(strides[k])
		}
	}
	n, _ := l.Axis(last)
	dims[last], strides[last] = rescale(n), 1

	// An offset that is no multiple of the new size moves into the buffer's start, which leaves the view misaligned.
	ref, offset := t.ref, 0
	if !empty {
		spare := l.Offset() % max(to/from, 1)
		ref.Advance(t.bytes(spare))
		offset = rescale(l.Offset() - spare)
	}
	if !fits {
		return fmt.Errorf("%s counted in %s elements: %w", l.String(), dt, shape.ErrOverflow)
	}
	if !exact {
		return fmt.Errorf("the last axis and strides of %s are not whole %s elements: %w", l.String(), dt, ErrAlignment)
	}
	var err error
	if *l, err = shape.Strided(offset, dims[:last+1], strides[:last+1]); err != nil {
		return err
	}
	return t.Bind(ref, dt)
}
