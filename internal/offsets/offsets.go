// Package offsets is the one validator of a string tensor's offsets. They lie in memory that others can write, so they are copied
// before they are checked, and only the copy is used. Its errors carry no package prefix.
package offsets

import (
	"errors"
	"fmt"

	"github.com/tensormem/tensormem/view"
)

// ErrInvalid is strtensor.ErrOffsets.
var ErrInvalid = errors.New("invalid offsets")

// Load reads the offsets of n strings from src, on the host, and returns the bytes of text that the strings cover, with n+1
// offsets into those. src has n+1 elements, or n if the last string ends with the text.
func Load(src view.Tensor, n int, text view.Tensor) (bounds []int64, covered view.Tensor, err error) {
	size := int64(text.Len())
	bounds = make([]int64, n+1)
	bounds[n] = size
	if err := view.Convert(view.Must(view.Over(bounds, 0, src.Len())), src); errors.Is(err, view.ErrValue) {
		return nil, covered, fmt.Errorf("%w: %w", err, ErrInvalid)
	} else if err != nil {
		return nil, covered, err
	}
	for k, at := range bounds {
		if at < 0 || at > size {
			return nil, covered, fmt.Errorf("offset %d is %d, outside the %d bytes of text: %w", k, at, size, ErrInvalid)
		}
		if k > 0 && at < bounds[k-1] {
			return nil, covered, fmt.Errorf("offset %d decreases, from %d to %d: %w", k, bounds[k-1], at, ErrInvalid)
		}
	}
	lo, hi := bounds[0], bounds[n]
	for k := range bounds {
		bounds[k] -= lo
	}
	covered, err = text.Slice(0, int(lo), int(hi))
	return bounds, covered, err
}
