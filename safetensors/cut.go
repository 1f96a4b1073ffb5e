package safetensors

import "github.com/tensormem/tensormem/view"

// cut is a range along one axis.
type cut struct{ axis, lo, hi int }

func (c cut) of(t view.Tensor) (view.Tensor, error) { return t.Slice(c.axis, c.lo, c.hi) }

// cutsAlong divides t, which is not empty, into pieces of about limit bytes, or of one index of the axis if that is larger.
func cutsAlong(t view.Tensor, axis, limit int) (cuts []cut) {
	n := t.Shape().Dims()[axis]
	step := max(limit/max(t.Size()/n, 1), 1)
	if step > 1 {
		step &^= 1 // so that no byte of a 4-bit type is split
	}
	for lo := 0; lo < n; lo += step {
		cuts = append(cuts, cut{axis, lo, min(lo+step, n)})
	}
	return cuts
}
