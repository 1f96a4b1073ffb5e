package view

import (
	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/internal/tensor"
)

// Ragged says how [CopyRagged] pads. The zero value pads with zeros on the right, and makes no mask.
type Ragged[T dtype.Element] struct {
	Pad  T    // what fills the rest of each row
	Left bool // the padding comes first, so that all rows end in the last column
	// Mask, unless it is the zero Tensor, gets 1 where a row has an element and 0 where it is padded. It is on the host, has
	// the destination's shape, and may be of bools, integers or floats.
	Mask Tensor
}

// CopyRagged lays rows of different lengths into dst, a host view of shape [len(rows), length], and pads each to that length.
// A row that is longer, or that shares memory with dst or the mask, is an error, and nothing is written.
// Its only option is [WithContext].
func CopyRagged[T dtype.Element](dst View[T], rows [][]T, how Ragged[T], options ...Option) error {
	o, err := parseContext(options)
	if err == nil {
		mask := how.Mask.value()
		if how.Mask.DType() == dtype.Invalid {
			mask = nil
		}
		err = tensor.CopyRagged(o.Context(), dst.t.value(), mask, rows, how.Pad, how.Left)
	}
	return failed("copy ragged", err)
}
