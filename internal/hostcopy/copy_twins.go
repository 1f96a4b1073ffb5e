package hostcopy

import "github.com/tensormem/tensormem/internal/plan"

// cell is an element as bytes, which need no alignment.
type cell interface {
	[1]byte | [2]byte | [4]byte | [8]byte | [16]byte
}

//go:norace
func move(dst, src *byte, size int) { copy(elements[byte](dst, size), elements[byte](src, size)) }

// copyElements copies any plane, and is the twin of the routines that rearrange elements. Strides are in bytes.
func copyElements(dst, src *byte, row, col plan.Axis, size int) {
	switch size {
	case 1:
		copyTiled[[1]byte](dst, src, row, col)
	case 2:
		copyTiled[[2]byte](dst, src, row, col)
	case 4:
		copyTiled[[4]byte](dst, src, row, col)
	case 8:
		copyTiled[[8]byte](dst, src, row, col)
	default:
		copyTiled[[16]byte](dst, src, row, col)
	}
}

func copyTiled[T cell](dst, src *byte, row, col plan.Axis) {
	const short, side = 8, 32
	rows, cols := row.Len, col.Len
	switch {
	case col.Len < short && row.Len > col.Len: // The longer loop goes inside.
		row, col = col, row
		rows, cols = short, side*side/2
	case row.Len > 1 && abs(row.Src) < abs(col.Src):
		rows, cols = 2*side, max(side, side*side/row.Len)
	}
	for r := 0; r < row.Len; r += rows {
		for c := 0; c < col.Len; c += cols {
			n := min(cols, col.Len-c)
			for i := r; i < min(r+rows, row.Len); i++ {
				copyLine[T](at(dst, i*row.Dst+c*col.Dst), at(src, i*row.Src+c*col.Src), col.Dst, col.Src, n)
			}
		}
	}
}

//go:norace
//go:nocheckptr
func copyLine[T cell](dst, src *byte, dstStride, srcStride, n int) {
	d, s := 0, 0
	for ; n >= 4; n -= 4 {
		*ref[T](dst, d) = *ref[T](src, s)
		*ref[T](dst, d+dstStride) = *ref[T](src, s+srcStride)
		d, s = d+2*dstStride, s+2*srcStride
		*ref[T](dst, d) = *ref[T](src, s)
		*ref[T](dst, d+dstStride) = *ref[T](src, s+srcStride)
		d, s = d+2*dstStride, s+2*srcStride
	}
	for ; n > 0; n-- {
		*ref[T](dst, d) = *ref[T](src, s)
		d, s = d+dstStride, s+srcStride
	}
}

// pattern is one element, repeated.
type pattern struct{ lo, hi uint64 }

// repeat returns the pattern of the element of size bytes at src.
//
//go:norace
func repeat(src *byte, size int) (p pattern) {
	to := addressOf(&p)
	switch size {
	case 1:
		p.lo = uint64(*src) * 0x0101010101010101
	case 2:
		*ref[[2]byte](to, 0) = *ref[[2]byte](src, 0)
		p.lo = uint64(*ref[uint16](to, 0)) * 0x0001000100010001
	case 4:
		*ref[[4]byte](to, 0) = *ref[[4]byte](src, 0)
		p.lo = uint64(*ref[uint32](to, 0)) * 0x0000000100000001
	case 8:
		*ref[[8]byte](to, 0) = *ref[[8]byte](src, 0)
	default:
		*ref[[lane]byte](to, 0) = *ref[[lane]byte](src, 0)
		return p
	}
	return pattern{p.lo, p.lo}
}

// fillBytes writes p over size bytes.
//
//go:norace
func fillBytes(dst *byte, p pattern, size int) {
	to := elements[byte](dst, size)
	if p == (pattern{}) {
		for i := 0; i < size; i += pieceSize {
			clear(to[i:min(i+pieceSize, size)])
		}
		return
	}
	for done := copy(to, elements[byte](addressOf(&p), lane)); done < size; {
		done += copy(to[done:], to[:min(done, scratchSize)])
	}
}
