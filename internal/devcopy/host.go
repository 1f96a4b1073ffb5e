package devcopy

import (
	"errors"

	"github.com/tensormem/tensormem/internal/hostcopy"
)

// RunOnHost does j with the CPU, on two buffers that stand for j.Dst and j.Src. It reports whether the kernels would set
// the flag. A fill has no source, and a check no destination. j escapes to the heap.
func (j *Job) RunOnHost(dst, src []byte) (flagged bool, err error) {
	t := j.task()
	if j.Op == Fill {
		src, t.Plan.Src = j.Value[:], 0
		t.Plan.Axes[0].Src = 0 // normal form gives a single element a stride
	} else if j.Flag != 0 {
		err = hostcopy.Check(start(src), &t)
		if flagged = errors.Is(err, hostcopy.ErrRange); err != nil && !flagged {
			return false, err
		}
	}
	if j.Op == Check {
		return flagged, nil
	}
	return flagged, hostcopy.Run(start(dst), start(src), &t)
}
