package hostcopy

import "github.com/tensormem/tensormem/internal/plan"

// picked is a routine that copies rows of width bytes. Row k is dstIndex[k] strides from dst and srcIndex[k] strides
// from src, or k strides where the list is nil. Strides are in bytes.
type picked func(dst, src *byte, dstStride, srcStride, rows, width int, dstIndex, srcIndex *int)

// longRuns reports whether t's runs of neighbouring indices are long enough to be worth planning one by one. Only the
// loops inside the picked one count, since those outside would be walked again for each run.
func longRuns(t *plan.Task, size int) bool {
	const longRun = 16 << 10 // bytes
	for _, a := range t.Plan.Axes[t.PickAxis:t.Plan.Rank] {
		size *= a.Len
	}
	few := size / longRun
	return few > 0 && (few >= t.Plan.Axes[t.PickAxis].Len || t.CountRuns(few+1) <= few)
}

// copyTask copies a task in normal form, whose elements have size bytes.
func (m mover) copyTask(dst, src *byte, t *plan.Task, size int) {
	switch {
	case !t.Picks():
		m.copy(dst, src, &t.Plan, size)
	case longRuns(t, size):
		var run plan.Task
		for k := 0; t.NextRun(&k, &run); {
			m.copy(dst, src, &run.Plan, size)
		}
	default:
		m.copyPicked(dst, src, t, size)
	}
}

// copyPicked makes the picked loop the innermost one, apart from a dense row. It takes the indices a batch at a time,
// so that the other loops find their rows still in the cache.
func (m mover) copyPicked(dst, src *byte, t *plan.Task, size int) {
	const batch = 1024
	outer, a, width := t.Plan, t.Plan.Axes[t.PickAxis], size
	if last := outer.Rank - 1; last != t.PickAxis && denseRows(&outer) {
		width *= outer.Axes[last].Len
		outer.Rank--
	}
	outer.Axes[t.PickAxis].Len = 1
	for first, step := 0, min(batch, max(pieceSize/width, 1)); first < a.Len; first += step {
		rows := min(step, a.Len-first)
		dstIndex, dstSkip := indicesFrom(t.DstIndex, first, rows)
		srcIndex, srcSkip := indicesFrom(t.SrcIndex, first, rows)
		outer.Each(outer.Rank, func(d, s int) bool {
			to, from := at(dst, (d+dstSkip*a.Dst)*size), at(src, (s+srcSkip*a.Src)*size)
			if m.pickRows != nil && width >= line {
				m.pickRows(to, from, a.Dst*size, a.Src*size, rows, width, firstOf(dstIndex), firstOf(srcIndex))
			} else {
				pickRows(to, from, plan.Axis{Len: rows, Dst: a.Dst * size, Src: a.Src * size}, width, dstIndex, srcIndex)
			}
			return true
		})
	}
}

// indicesFrom returns n indices of a list, or for a nil list the strides to skip instead.
func indicesFrom(list []int, first, n int) (part []int, skip int) {
	if list == nil {
		return nil, first
	}
	return list[first:][:n], 0
}

func firstOf(list []int) *int {
	if list == nil {
		return nil
	}
	return &list[0]
}

func index(list []int, k int) int {
	if k < len(list) {
		return list[k]
	}
	return k
}

// pickRows is the twin of the picked routines.
func pickRows(dst, src *byte, a plan.Axis, width int, dstIndex, srcIndex []int) {
	switch width {
	case 1:
		pickCells[[1]byte](dst, src, a, dstIndex, srcIndex)
	case 2:
		pickCells[[2]byte](dst, src, a, dstIndex, srcIndex)
	case 4:
		pickCells[[4]byte](dst, src, a, dstIndex, srcIndex)
	case 8:
		pickCells[[8]byte](dst, src, a, dstIndex, srcIndex)
	case 16:
		pickCells[[16]byte](dst, src, a, dstIndex, srcIndex)
	default:
		for k := range a.Len {
			move(at(dst, index(dstIndex, k)*a.Dst), at(src, index(srcIndex, k)*a.Src), width)
		}
	}
}

//go:norace
//go:nocheckptr
func pickCells[T cell](dst, src *byte, a plan.Axis, dstIndex, srcIndex []int) {
	for k := range a.Len {
		*ref[T](dst, index(dstIndex, k)*a.Dst) = *ref[T](src, index(srcIndex, k)*a.Src)
	}
}
