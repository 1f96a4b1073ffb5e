package main

import (
	"fmt"

	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

const maxChannels = 4

// shuffles emits the linear routines that move bytes. Each writes whole lines, two vectors at a time.
func shuffles() {
	linear("dense", avx2, line, line, func(b block) func() {
		return twice(func(i int) { b.store(b.load(b.in(i)), b.out(i)) })
	})
	linear("fill", avx2, line, 0, func(b block) func() {
		pattern := b.do(binary(build.VBROADCASTI128), b.in(0))
		return twice(func(i int) { b.store(pattern, b.out(i)) })
	})
	// src is the last byte of the first element.
	linear("reverse", avx2, line, -line, func(b block) func() {
		masks := param("masks")
		return twice(func(i int) {
			swapped := b.do(build.VPERMQ, operand.U8(0x4E), b.in(-i-1).Offset(1))
			b.store(pick(masks, 0, []reg.VecVirtual{swapped}), b.out(i))
		})
	})
	for channels := 2; channels <= maxChannels; channels++ {
		interleave(channels)
		split("split", channels, channels)
		split("gather", channels, 1)
	}
}

func twice(body func(i int)) func() {
	return func() {
		body(0)
		body(1)
	}
}

// pick returns output number out: the bytes that the masks select from each input, lane by lane.
func pick(masks reg.Register, out int, in []reg.VecVirtual) (sum reg.VecVirtual) {
	for k, v := range in {
		part := avx2.do(build.VPSHUFB, at(masks).Offset((out*maxChannels+k)*int(avx2)), v)
		if k > 0 {
			part = avx2.or(part, sum)
		}
		sum = part
	}
	return sum
}

func interleave(channels int) {
	linear(fmt.Sprint("interleave", channels), avx2, channels*line, line, func(b block) func() {
		masks, plane := param("masks"), strided(param("stride"), channels)
		return twice(func(i int) {
			in, mixed := make([]reg.VecVirtual, channels), make([]reg.VecVirtual, channels)
			for c := range in {
				if i == 0 && c > 0 {
					b.prefetch(plane(b.src, c))
				}
				in[c] = b.load(plane(b.src, c).Offset(i * int(avx2)))
			}
			for c := range mixed {
				mixed[c] = pick(masks, c, in)
			}
			// The destination takes all the low lanes, and then all the high ones.
			for c := range channels {
				lo, hi, out := 2*c, 2*c+1, build.YMM()
				build.VPERM2I128(operand.U8(lo/channels|(2+hi/channels)<<4), mixed[hi%channels], mixed[lo%channels], out)
				b.store(out, b.out(i*channels+c))
			}
		})
	})
}

// split writes the first few of the channels, each to a plane of its own.
func split(name string, channels, kept int) {
	linear(fmt.Sprint(name, channels), avx2, line, channels*line, func(b block) func() {
		masks, plane := param("masks"), func(base reg.Register, _ int) operand.Mem { return at(base) }
		if kept > 1 {
			plane = strided(param("stride"), kept)
		}
		return func() {
			var in [2][]reg.VecVirtual
			for i := range in {
				for c := range channels {
					first := b.in(i * channels).Offset(c * int(lane))
					in[i] = append(in[i], join(lane.load(first), first.Offset(channels*int(lane))))
				}
			}
			for c := range kept {
				for i := range in {
					b.store(pick(masks, c, in[i]), plane(b.dst, c).Offset(i*int(avx2)))
				}
			}
		}
	})
}
