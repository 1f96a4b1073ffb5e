package dlpack

import (
	"math"
	"slices"

	"github.com/tensormem/tensormem/shape"
)

// layoutOf returns the layout of a descriptor's shape and strides that has its lowest element at position 0. nil strides are
// dense. More than one lane makes a last axis.
func layoutOf(dims, strides []int, lanes int) (l shape.Layout, err error) {
	full := dims
	if lanes > 1 {
		full = append(slices.Clone(dims), lanes)
	}
	if err := l.SetDense(0, full...); err != nil || strides == nil || l.Len() == 0 {
		return l, err
	}
	forwards := l.Strides()
	for axis, stride := range strides {
		if dims[axis] == 1 {
			continue
		}
		if limit := math.MaxInt / lanes; stride > limit || stride < -limit {
			return l, shape.ErrOverflow
		}
		forwards[axis] = max(stride, -stride) * lanes
	}
	l, err = shape.Strided(0, full, forwards)
	for axis, stride := range strides {
		if err == nil && stride < 0 {
			err = l.Step(axis, -1)
		}
	}
	return l, err
}

// writeLayout writes l's lengths and strides. Where a stride means nothing it writes the dense one, because consumers do look at
// it, to refuse a negative one or to judge contiguity.
func writeLayout(l *shape.Layout, dims, strides *[shape.MaxRank]int64) {
	dense := shape.Dense(l.Shape())
	for axis := range l.Rank() {
		n, stride := l.Axis(axis)
		if n == 1 || l.Len() == 0 {
			_, stride = dense.Axis(axis)
		}
		dims[axis], strides[axis] = int64(n), int64(stride)
	}
}
