package main

import (
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// lookahead is how many bytes ahead a streamed routine asks for its source. A prefetch never faults, so it may point
// anywhere.
const lookahead = 2048

// block is one pass through the loop of a linear routine.
type block struct {
	width
	dst, src reg.Register
	streamed bool
	srcStep  int
}

// linear emits the cached and the streamed form of a routine that advances by dstStep and srcStep bytes a block.
// prepare emits what precedes the loop, and returns the emitter of its body.
func linear(name string, w width, dstStep, srcStep int, prepare func(b block) func()) {
	for _, suffix := range []string{"", "Streamed"} {
		function(name+suffix+w.String(), "func(dst, src *byte, blocks, stride int, masks *byte)")
		b := block{width: w, dst: param("dst"), src: param("src"), streamed: suffix != "", srcStep: srcStep}
		body := prepare(b)
		repeat("block", param("blocks"), func() {
			b.prefetch(at(b.src))
			body()
			build.ADDQ(operand.I32(dstStep), b.dst)
			if srcStep != 0 {
				build.ADDQ(operand.I32(srcStep), b.src)
			}
		})
		leave()
	}
}

func (b block) prefetch(plane operand.Mem) {
	for i := 0; b.streamed && i < max(b.srcStep, -b.srcStep); i += line {
		if b.srcStep > 0 {
			build.PREFETCHT0(plane.Offset(lookahead + i))
		} else {
			build.PREFETCHT0(plane.Offset(-lookahead - i))
		}
	}
}

// prefetchDst asks early for size bytes of a cached destination, whose stores would fetch their lines one at a time.
// A store of a whole line is left alone: on AMD's Zen 5 the prefetch costs it a third of its rate.
func (b block) prefetchDst(size int) {
	for i := 0; i < size && !b.streamed && b.width < line; i += line {
		build.PREFETCHT0(at(b.dst).Offset(lookahead/4 + i))
	}
}

func (b block) store(v reg.VecVirtual, to operand.Mem) {
	if b.streamed {
		build.VMOVNTDQ(v, to)
	} else {
		b.either(binary(build.VMOVDQU), build.VMOVDQU64)(v, to)
	}
}

// in and out address the i-th vector of the block.
func (b block) in(i int) operand.Mem  { return at(b.src).Offset(i * int(b.width)) }
func (b block) out(i int) operand.Mem { return at(b.dst).Offset(i * int(b.width)) }
