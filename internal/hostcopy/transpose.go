package hostcopy

import (
	"math/bits"

	"github.com/tensormem/tensormem/internal/plan"
)

// transposePlane copies a plane that is dense along its rows in the destination, and across them in the source.
func (pl *plane) transposePlane(dst, src *byte) {
	const shortRow = 8 * line
	routine := pl.transpose[bits.TrailingZeros(uint(pl.size))]
	width := pl.col.Len * pl.size
	switch {
	case !pl.stream || pl.row.Len*width < 2*scratchSize:
		pl.transposeCached(routine, dst, src, 0, pl.col.Len)
	case pl.row.Dst == width && width <= shortRow && (width < 2*line || !pl.wholeLines(dst, width)):
		pl.transposeShort(routine, dst, src)
	default:
		pl.transposeStreamed(routine, dst, src)
	}
}

// transposeCached writes columns lo to hi of every row, tile by tile.
func (pl *plane) transposeCached(routine planar, dst, src *byte, lo, hi int) {
	size, row, col := pl.size, pl.row, pl.col
	if lo == hi {
		return
	}
	minRows, minCols := lane/size, vector/size
	if hi-lo < minCols {
		copyElements(at(dst, lo*size), at(src, lo*col.Src), row, plan.Axis{Len: hi - lo, Dst: size, Src: col.Src}, size)
		return
	}
	rows, cols := line/size, 16*line/size
	for c := lo; c < hi; c += cols {
		c = min(c, hi-minCols)
		for r := 0; r < row.Len; r += rows {
			r = min(r, row.Len-minRows)
			routine(at(dst, r*row.Dst+c*size), at(src, r*size+c*col.Src), row.Dst, col.Src,
				min(rows, row.Len-r), min(cols, hi-c)*size)
		}
	}
}

// transposeShort streams rows that adjoin in the destination but are too short for bands. A tile holds whole rows.
func (pl *plane) transposeShort(routine planar, dst, src *byte) {
	var s scratch
	tile, row := s.start(), pl.row
	rows := scratchSize / row.Dst &^ (lane - 1)
	for r := 0; r < row.Len; r += rows {
		r = min(r, row.Len-rows)
		routine(tile, at(src, r*pl.size), row.Dst, pl.col.Src, rows, row.Dst)
		pl.moveDense(at(dst, r*row.Dst), tile, rows*row.Dst)
	}
}

// transposeStreamed goes down the destination in bands a few lines wide, so that the source is read as a few long
// streams. Each tile is transposed in the cache and leaves it in whole lines.
//
// Where the rows meet line boundaries at different columns, tiles are a line wider than their band, and each row
// takes the part that is aligned for it.
func (pl *plane) transposeStreamed(routine planar, dst, src *byte) {
	size, row, col := pl.size, pl.row, pl.col
	band, skew := 2*line, 0
	c, ok := unitsToLine(dst, size)
	if !ok || row.Dst%line != 0 {
		c, band, skew = 0, 3*line, line
	}
	if (col.Len-c)*size < band+skew {
		pl.transposeCached(routine, dst, src, 0, col.Len)
		return
	}
	pl.transposeCached(routine, dst, src, 0, c+skew/size)

	var s scratch
	tile := s.start()
	rows, minRows := line/size, lane/size
	// Hardware prefetchers miss short streams, and some follow fewer than a band has. So where the second-level cache has
	// room for the next band, each tile prefetches its share of it, one stream after another.
	const prefetchable = 512 << 10 // bytes
	stream := row.Len * size       // bytes
	prefetchBand := band*row.Len <= prefetchable && (col.Src == stream || stream >= band*rows)
	for {
		width := min(band, ((col.Len-c)*size-skew)&^(line-1))
		if width == 0 {
			break
		}
		for r := 0; r < row.Len; r += rows {
			r = min(r, row.Len-minRows)
			n := min(rows, row.Len-r)
			if prefetchBand {
				prefetch(src, (c+(width+skew)/size+r*width/stream)*col.Src+r*width%stream, width/size)
			}
			routine(tile, at(src, r*size+c*col.Src), width+skew, col.Src, n, width+skew)
			pl.streamRows(at(dst, r*row.Dst+c*size), tile, row.Dst, width+skew, n, width)
		}
		c += width / size
	}
	pl.transposeCached(routine, dst, src, c, col.Len)
}
