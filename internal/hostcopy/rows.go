package hostcopy

// longRow is the width, in bytes, from which the unaligned ends of a row cost little.
const longRow = 2 << 10

// wholeLines reports whether rows that start at dst, stride bytes apart, consist of whole cache lines.
func (pl *plane) wholeLines(dst *byte, stride int) bool {
	return (gap(dst, line)|stride|pl.col.Len*pl.size)%line == 0
}

// copyRows copies a plane whose rows are dense on both sides.
func (pl *plane) copyRows(dst, src *byte) {
	row, width := pl.row, pl.col.Len*pl.size
	if pl.rows == nil || width >= longRow || row.Len == 1 {
		for i := range row.Len {
			pl.moveDense(at(dst, i*row.Dst), at(src, i*row.Src), width)
		}
		return
	}
	routine, n := pl.rows, row.Len
	switch {
	case !pl.stream:
	case pl.wholeLines(dst, row.Dst):
		routine = pl.streamRows
	case row.Dst == width && line <= width && width <= row.Src && n*width >= 2*longRow:
		routine, n = pl.packRows, n-1
		move(dst, src, gap(dst, line))
		move(at(dst, n*width), at(src, n*row.Src), width)
	}
	for i, step := 0, pieceSize/width; i < n; i += step {
		routine(at(dst, i*row.Dst), at(src, i*row.Src), row.Dst, row.Src, min(step, n-i), width)
	}
}

// moveDense copies size bytes.
func (m mover) moveDense(dst, src *byte, size int) {
	if m.stream {
		if s := m.dense.over(1, 1); s.fits(size) {
			s.run(dst, src, size, true)
			return
		}
	}
	for i := 0; i < size; i += pieceSize {
		move(at(dst, i), at(src, i), min(pieceSize, size-i))
	}
}

// fillRows copies a plane whose rows each repeat one element.
func (pl *plane) fillRows(dst, src *byte) {
	row, n := pl.row, pl.col.Len
	for i := range row.Len {
		p := repeat(at(src, i*row.Src), pl.size)
		// The runtime clears faster than any loop of stores that stays in the caches.
		if to := at(dst, i*row.Dst); pl.sweep.fits(n) && (pl.stream || p != pattern{}) {
			pl.sweep.run(to, onStack(&p), n, pl.stream)
		} else {
			fillBytes(to, p, n*pl.size)
		}
	}
}

// gatherRows copies a plane whose rows are reversed in the source, or take every second, third or fourth element.
func (pl *plane) gatherRows(dst, src *byte) {
	row, col := pl.row, pl.col
	for i := range row.Len {
		to, from := at(dst, i*row.Dst), at(src, i*row.Src)
		if col.Src < 0 {
			// The routine counts from the last byte of the first element.
			pl.sweep.run(to, at(from, pl.size-1), col.Len, pl.stream)
			continue
		}
		// The routine reads the gap after each element, and the last gap may lie outside the span.
		last := col.Len - 1
		pl.sweep.run(to, from, last, pl.stream)
		move(at(to, last*col.Dst), at(from, last*col.Src), pl.size)
	}
}
