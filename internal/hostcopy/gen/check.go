package main

import (
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// checks emits the routines that look for a value outside two bounds, which come as the bits of the values' own type.
func checks() {
	const w = avx2
	// The range is a power of two long, so a value outside it has a stray bit once the lower bound is taken away.
	scan("outside64", build.VPBROADCASTQ, func(x, lo, hi reg.VecVirtual) reg.VecVirtual {
		return w.do(ternary(build.VPANDN), w.do(build.VPSUBQ, lo, x), w.do(build.VPSUBQ, lo, hi))
	})
	scan("outsideF32", build.VPBROADCASTD, func(x, lo, hi reg.VecVirtual) reg.VecVirtual {
		const notAtLeast, notAtMost = operand.U8(0x19), operand.U8(0x16) // both hold for NaN
		return w.or(w.do(build.VCMPPS, notAtLeast, lo, x), w.do(build.VCMPPS, notAtMost, hi, x))
	})
}

// scan emits a routine that reports whether strays sets any bit, over blocks of two lines.
func scan(name string, broadcast instruction, strays func(x, lo, hi reg.VecVirtual) reg.VecVirtual) {
	const w, step = avx2, 2 * line
	function(name+w.String(), "func(src *byte, blocks int, lo, hi uint64) bool")
	bound := func(name string) reg.VecVirtual { return w.do(broadcast, lane.do(binary(build.VMOVQ), param(name))) }
	src, lo, hi, sum := param("src"), bound("lo"), bound("hi"), w.splat(0)
	repeat("block", param("blocks"), func() {
		for i := 0; i < step; i += int(w) {
			if i%line == 0 {
				build.PREFETCHT0(at(src).Offset(lookahead + i))
			}
			build.VPOR(strays(w.load(at(src).Offset(i)), lo, hi), sum, sum)
		}
		build.ADDQ(operand.U32(step), src)
	})
	found := build.GP8()
	build.VPTEST(sum, sum)
	build.SETNE(found)
	build.Store(found, build.ReturnIndex(0))
	leave()
}
