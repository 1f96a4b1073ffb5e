package main

import (
	"fmt"

	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// affines emits the routines that scale and offset. None fuses the multiplication with the addition.
func affines() {
	scaleFloats("scaleByOne", false)
	scaleFloats("scaleByEach", true)
	for _, step := range []int{1, 3, 4} {
		pixels(fmt.Sprintf("pixels%dToF32", step), step, 4)
		pixels(fmt.Sprintf("pixels%dToF16", step), step, 2)
	}
}

// scaleFloats emits a routine over vectors of float32, with one scale and offset for all values or for each.
func scaleFloats(name string, each bool) {
	const unordered = operand.U8(3)
	function(name+avx2.String(), "func(dst, src *byte, vectors int, scale, offset *float32)")
	dst, src, scales, offsets := param("dst"), param("src"), param("scale"), param("offset")
	var scale, offset operand.Op = at(scales), at(offsets)
	moving := []reg.Register{dst, src, scales, offsets}
	if !each {
		scale, offset, moving = avx2.do(build.VBROADCASTSS, scale), avx2.do(build.VBROADCASTSS, offset), moving[:2]
	}
	nan := avx2.splat(0x7FC00000)
	repeat("vector", param("vectors"), func() {
		x := avx2.do(build.VADDPS, offset, avx2.do(build.VMULPS, scale, avx2.load(at(src))))
		build.VBLENDVPS(avx2.do(build.VCMPPS, unordered, x, x), nan, x, x)
		build.VMOVDQU(x, at(dst))
		for _, r := range moving {
			build.ADDQ(operand.U8(avx2), r)
		}
	})
	leave()
}

// pixels emits a linear routine that turns every step-th byte into a float of size bytes. Its masks are a scale and an
// offset. It reads nothing after the last byte that it takes.
func pixels(name string, step, size int) {
	const nearestEven, floats = operand.U8(0), int(avx2) / 4
	linear(name, avx2, 2*line, 2*line/size*step, func(b block) func() {
		pair := at(param("masks"))
		scale, offset := b.do(build.VBROADCASTSS, pair), b.do(build.VBROADCASTSS, pair.Offset(4))
		widen := func(m operand.Mem) reg.VecVirtual { return b.do(build.VPMOVZXBD, m) }
		if step > 1 {
			high, words := (floats-1)*step+1-int(lane), make([]uint32, floats) // high is where the upper lane is read
			for i := range words {
				words[i] = 0x80808000 | uint32(i*step-i/4*high)
			}
			mask := b.load(constant(words...))
			widen = func(m operand.Mem) reg.VecVirtual {
				return b.do(build.VPSHUFB, mask, join(lane.load(m), m.Offset(high)))
			}
		}
		value := func(i int) reg.VecVirtual {
			x := b.do(build.VCVTDQ2PS, widen(at(b.src).Offset(i*floats*step)))
			return b.do(build.VADDPS, offset, b.do(build.VMULPS, scale, x))
		}
		return func() {
			b.prefetchDst(2 * line)
			for i := range 2 * line / int(avx2) {
				if size == 4 {
					b.store(value(i), b.out(i))
					continue
				}
				lo := lane.do(build.VCVTPS2PH, nearestEven, value(2*i))
				b.store(join(lo, lane.do(build.VCVTPS2PH, nearestEven, value(2*i+1))), b.out(i))
			}
		}
	})
}
