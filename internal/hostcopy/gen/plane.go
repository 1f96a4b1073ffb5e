package main

import (
	"fmt"
	"math"

	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

const planar = "func(dst, src *byte, dstStride, srcStride, rows, width int)"

// planes emits the routines that work on two axes.
func planes() {
	transpose(1, build.VPUNPCKLBW, build.VPUNPCKHBW)
	transpose(2, build.VPUNPCKLWD, build.VPUNPCKHWD)
	transpose(4, build.VPUNPCKLDQ, build.VPUNPCKHDQ)
	transpose(8, build.VPUNPCKLQDQ, build.VPUNPCKHQDQ)
	copyRows()
	streamRows()
	packRows()
	pickRows()
	prefetch()

	build.TEXT("storeFence", build.NOSPLIT, "func()")
	build.SFENCE()
	build.RET()
}

// transpose works in blocks that read a lane from each of 2n rows, and write a vector to each of n. Zipping row i with
// row i+n/2 separates the first half of the columns from the second, and doing so again and again leaves one column
// in each register.
func transpose(size int, zipLow, zipHigh instruction) {
	n := int(lane) / size
	zips := []instruction{zipLow, zipHigh}
	function(fmt.Sprintf("transpose%d%v", size, avx2), planar)
	dstStride, srcStride := param("dstStride"), param("srcStride")
	lastRow, lastByte := param("rows"), param("width")
	build.SUBQ(operand.U8(n), lastRow)
	build.SUBQ(operand.U8(avx2), lastByte)
	quarter := build.GP64()
	build.IMUL3Q(operand.U8(n/2), srcStride, quarter)
	source := strided(quarter, 4)

	var finish func(rows []reg.VecVirtual, to reg.Register)
	finish = func(rows []reg.VecVirtual, to reg.Register) {
		if len(rows) == 1 {
			build.VMOVDQU(rows[0], at(to))
			build.ADDQ(dstStride, to)
			return
		}
		for _, zip := range zips {
			half := make([]reg.VecVirtual, len(rows)/2)
			for i := range half {
				half[i] = avx2.do(zip, rows[i+len(half)], rows[i])
			}
			finish(half, to)
		}
	}

	cover("columns", lastByte, int(avx2), func(offset reg.Register) {
		top := clone(offset)
		build.IMULQ(srcStride, top)
		for s := size; s > 1; s /= 2 {
			build.SARQ(operand.U8(1), top)
		}
		build.ADDQ(param("src"), top)
		cover("rows", lastRow, n, func(row reg.Register) {
			to := clone(row)
			build.IMULQ(dstStride, to)
			build.ADDQ(offset, to)
			build.ADDQ(param("dst"), to)
			// Sixteen rows would fill every register, so bytes are loaded anew for each half.
			passes := [][]instruction{zips}
			if size == 1 {
				passes = [][]instruction{zips[:1], zips[1:]}
			}
			for _, pass := range passes {
				from := address(indexed(top, row, uint8(size)))
				halves := make([][]reg.VecVirtual, len(pass))
				for i := range n / 2 {
					if i > 0 {
						build.ADDQ(srcStride, from)
					}
					a := join(lane.load(source(from, 0)), source(from, 2))
					b := join(lane.load(source(from, 1)), source(from, 3))
					for h, zip := range pass {
						halves[h] = append(halves[h], avx2.do(zip, b, a))
					}
				}
				for _, half := range halves {
					finish(half, to)
				}
			}
		})
	})
	leave()
}

// eachRow emits the loop over the rows of a plane. The body also gets the source of a row that is soon to come.
func eachRow(label string, body func(dst, src, soon reg.Register)) {
	const rowsAhead = 4
	dst, src, dstStride, srcStride := param("dst"), param("src"), param("dstStride"), param("srcStride")
	repeat(label, param("rows"), func() {
		body(dst, src, address(indexed(src, srcStride, rowsAhead)))
		build.ADDQ(dstStride, dst)
		build.ADDQ(srcStride, src)
	})
	leave()
}

// copyRows has a loop for each class of width. A row is two moves that may overlap, or a series of lines.
func copyRows() {
	function("rows"+avx2.String(), planar)
	size := param("width")
	for step := line; step >= 2; step /= 2 {
		narrower := fmt.Sprint("under", step)
		if step > 2 {
			build.CMPQ(size, operand.U8(step))
			build.JLT(operand.LabelRef(narrower))
		}
		last := address(at(size).Offset(-step))
		eachRow(fmt.Sprint("row", step), func(dst, src, soon reg.Register) {
			if step < line {
				move(step, at(dst), at(src))
				move(step, indexed(dst, last, 1), indexed(src, last, 1))
				return
			}
			cover("lines", last, line, func(offset reg.Register) {
				build.PREFETCHT0(indexed(soon, offset, 1))
				move(line, indexed(dst, offset, 1), indexed(src, offset, 1))
			})
		})
		if step > 2 {
			build.Label(narrower)
		}
	}
}

func move(size int, to, from operand.Mem) {
	r := build.GP64()
	switch size {
	case 2:
		build.MOVWLZX(from, r.As32())
		build.MOVW(r.As16(), to)
	case 4:
		build.MOVL(from, r.As32())
		build.MOVL(r.As32(), to)
	case 8:
		build.MOVQ(from, r)
		build.MOVQ(r, to)
	default:
		w := min(width(size), avx2)
		for i := 0; i < size; i += int(w) {
			build.VMOVDQU(w.load(from.Offset(i)), to.Offset(i))
		}
	}
}

// toLine returns the bytes from dst to the next line.
func toLine(dst reg.Register) reg.Register {
	offset := clone(dst)
	build.NEGQ(offset)
	build.ANDQ(operand.U8(line-1), offset)
	return offset
}

// streamLines streams a line, and advances offset, for as long as that is at most last.
func streamLines(dst, src, soon, offset, last reg.Register) {
	build.JMP(operand.LabelRef("more"))
	build.Label("line")
	build.PREFETCHT0(indexed(soon, offset, 1))
	for i := 0; i < line; i += int(avx2) {
		build.VMOVNTDQ(avx2.load(indexed(src, offset, 1).Offset(i)), indexed(dst, offset, 1).Offset(i))
	}
	build.ADDQ(operand.U8(line), offset)
	build.Label("more")
	build.CMPQ(offset, last)
	build.JLE(operand.LabelRef("line"))
}

func streamRows() {
	function("streamRows"+avx2.String(), planar)
	size := param("width")
	eachRow("row", func(dst, src, soon reg.Register) {
		offset := toLine(dst)
		streamLines(dst, src, soon, offset, address(indexed(offset, size, 1).Offset(-line)))
	})
}

// packRows streams rows that adjoin in the destination. A line that straddles two of them is blended from the end of
// one and the start of the next, each read with some of the gap between them.
func packRows() {
	function("packRows"+avx2.String(), planar)
	size, stride := param("width"), param("srcStride")
	last := address(at(size).Offset(-line))
	var ramp [2 * line / 4]uint32
	for i := len(ramp) / 2; i < len(ramp); i++ {
		ramp[i] = math.MaxUint32
	}
	masks := address(constant(ramp[:]...))
	eachRow("row", func(dst, src, soon reg.Register) {
		offset := toLine(dst)
		build.PREFETCHT0(at(soon))
		build.PREFETCHT0(indexed(soon, size, 1).Offset(-1))
		streamLines(dst, src, soon, offset, last)
		back := clone(offset) // from the end of the row, so not positive
		build.SUBQ(size, back)
		build.JZ(operand.LabelRef("flush"))
		next := address(indexed(src, stride, 1))
		for i := 0; i < line; i += int(avx2) {
			mask, out := avx2.load(indexed(masks, back, 1).Offset(line+i)), avx2.vector()
			build.VPBLENDVB(mask, indexed(next, back, 1).Offset(i), avx2.load(indexed(src, offset, 1).Offset(i)), out)
			build.VMOVNTDQ(out, indexed(dst, offset, 1).Offset(i))
		}
		build.Label("flush")
	})
}

func prefetch() {
	function("prefetch", "func(src *byte, offset, lines int)")
	src := param("src")
	build.ADDQ(param("offset"), src)
	repeat("line", param("lines"), func() {
		build.PREFETCHT1(at(src))
		build.ADDQ(operand.U8(line), src)
	})
	build.RET()
}

// pickRows copies rows of a line or more by two lists of indices. The CPU cannot foresee where they lead, so each row
// asks for one that is soon to come.
func pickRows() {
	const rowsAhead = 8
	function("pickRows"+avx2.String(), "func(dst, src *byte, dstStride, srcStride, rows, width int, dstIndex, srcIndex *int)")
	lastRow, last, k := param("rows"), param("width"), build.GP64()
	build.DECQ(lastRow)
	build.SUBQ(operand.U8(line), last)
	labels := 0
	row := func(side string, k reg.Register) reg.Register {
		labels++
		list, i, counted := param(side+"Index"), clone(k), fmt.Sprint("counted", labels)
		build.TESTQ(list, list)
		build.JZ(operand.LabelRef(counted))
		build.MOVQ(indexed(list, k, 8), i)
		build.Label(counted)
		build.IMULQ(param(side+"Stride"), i)
		build.ADDQ(param(side), i)
		return i
	}
	build.XORL(k.As32(), k.As32())
	build.Label("row")
	ahead := address(at(k).Offset(rowsAhead))
	build.CMPQ(ahead, lastRow)
	build.CMOVQGT(lastRow, ahead)
	dst, src, soon := row("dst", k), row("src", k), row("src", ahead)
	cover("lines", last, line, func(offset reg.Register) {
		build.PREFETCHT0(indexed(soon, offset, 1))
		move(line, indexed(dst, offset, 1), indexed(src, offset, 1))
	})
	build.INCQ(k)
	build.CMPQ(k, lastRow)
	build.JLE(operand.LabelRef("row"))
	leave()
}
