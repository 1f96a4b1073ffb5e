package main

import (
	"math"

	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// converter emits what precedes the loop, and returns the emitter of one vector of results from the source at m.
type converter func(w width) func(m operand.Mem) reg.VecVirtual

// float8 describes a format of fp8 by its fraction bits, its bias, its largest finite code and its code for NaN.
type float8 struct{ fraction, bias, largest, nan uint32 }

func conversions() {
	e4m3, e5m2 := float8{3, 7, 0x7E, 0x7F}, float8{2, 15, 0x7B, 0x7E}
	conversion("bf16ToF32", avx2, 4, 2, widenBF16)
	conversion("u8ToF32", avx2, 4, 1, widenU8)
	conversion("i64ToI32", avx2, 4, 8, narrowI64)
	conversion("f64ToF32", avx2, 4, 8, narrowF64)
	conversion("u8ToBool", avx2, 1, 1, clampToBool)
	// The first relies on the rounding mode that Go's ABI fixes: to nearest even.
	for i, round := range []instruction{build.VCVTPS2DQ, build.VCVTTPS2DQ} {
		name := []string{"f32To", "f32TruncatedTo"}[i]
		conversion(name+"I32", avx2, 4, 4, toI32(round))
		conversion(name+"I8", avx2, 1, 4, toBytes(round, build.VPACKSSWB))
		conversion(name+"U8", avx2, 1, 4, toBytes(round, build.VPACKUSWB))
	}
	for _, w := range []width{avx2, avx512} {
		conversion("f32ToF16", w, 2, 4, narrowF16)
		conversion("f16ToF32", w, 4, 2, widenF16)
		conversion("f32ToBF16", w, 2, 4, narrowBF16)
		conversion("f32ToE4M3", w, 1, 4, e4m3.narrow)
		conversion("f32ToE5M2", w, 1, 4, e5m2.narrow)
		conversion("e4m3ToF32", w, 4, 1, e4m3.widen)
		conversion("e5m2ToF32", w, 4, 1, e5m2.widen)
	}
}

// conversion emits a routine whose blocks write two lines.
func conversion(name string, w width, dstSize, srcSize int, c converter) {
	const step = 2 * line
	linear(name, w, step, step*srcSize/dstSize, func(b block) func() {
		convert := c(w)
		return func() {
			b.prefetchDst(step)
			for i := range step / int(w) {
				b.store(convert(at(b.src).Offset(i*int(w)*srcSize/dstSize)), b.out(i))
			}
		}
	})
}

// unweave returns the function that restores the order of a vector which was packed, lane by lane, from n others.
func (w width) unweave(n int) func(reg.VecVirtual) reg.VecVirtual {
	words, lanes, run := make([]uint32, w/4), int(w/lane), 4/n
	for i := range words {
		words[i] = uint32(i/run%lanes*4 + i/run/lanes*run + i%run)
	}
	order := w.load(constant(words...))
	return func(v reg.VecVirtual) reg.VecVirtual { return w.do(build.VPERMD, v, order) }
}

func narrowF16(w width) func(operand.Mem) reg.VecVirtual {
	const nearestEven = operand.U8(0)
	return func(m operand.Mem) reg.VecVirtual {
		lo := (w / 2).do(build.VCVTPS2PH, nearestEven, w.load(m))
		hi := (w / 2).do(build.VCVTPS2PH, nearestEven, w.load(m.Offset(int(w))))
		if w == avx512 {
			return w.do(build.VINSERTI64X4, operand.U8(1), hi, lo.AsZ())
		}
		return join(lo, hi)
	}
}

func narrowF64(w width) func(operand.Mem) reg.VecVirtual {
	return func(m operand.Mem) reg.VecVirtual {
		return join(lane.do(build.VCVTPD2PSY, m), lane.do(build.VCVTPD2PSY, m.Offset(int(w))))
	}
}

func narrowI64(w width) func(operand.Mem) reg.VecVirtual {
	const evenWords = operand.U8(0x88)
	unweave := w.unweave(2)
	return func(m operand.Mem) reg.VecVirtual {
		return unweave(w.do(build.VSHUFPS, evenWords, m.Offset(int(w)), w.load(m)))
	}
}

// narrowBF16 adds just under a half, and one more where the result would be odd. A NaN is made quiet instead.
func narrowBF16(w width) func(operand.Mem) reg.VecVirtual {
	const unordered = operand.U8(3)
	underHalf, quiet := w.splat(0x7FFF), w.splat(1<<22)
	if w == avx2 {
		one, unweave := w.splat(1), w.unweave(2)
		round := func(m operand.Mem) reg.VecVirtual {
			x := w.load(m)
			odd := w.and(w.do(build.VPSRLD, operand.U8(16), x), one)
			sum, out := w.do(build.VPADDD, odd, w.do(build.VPADDD, underHalf, x)), w.vector()
			build.VBLENDVPS(w.do(build.VCMPPS, unordered, x, x), w.or(quiet, x), sum, out)
			return w.do(build.VPSRLD, operand.U8(16), out)
		}
		return func(m operand.Mem) reg.VecVirtual {
			lo := round(m)
			return unweave(w.do(build.VPACKUSDW, round(m.Offset(int(w))), lo))
		}
	}

	words := make([]uint32, w/4)
	for i := range words {
		words[i] = uint32(4*i + 1 | (4*i+3)<<16)
	}
	half, lastKept, upperHalves := w.splat(0x8000), w.splat(1<<16), w.load(constant(words...))
	round := func(m operand.Mem) reg.VecVirtual {
		x, odd, nan := w.load(m), build.K(), build.K()
		build.VPTESTMD(lastKept, x, odd)
		build.VCMPPS(unordered, x, x, nan)
		sum := w.do(build.VPADDD, underHalf, x)
		build.VPADDD(half, x, odd, sum)
		build.VPORD(quiet, x, nan, sum)
		return sum
	}
	return func(m operand.Mem) reg.VecVirtual {
		lo := round(m)
		build.VPERMT2W(round(m.Offset(int(w))), upperHalves, lo)
		return lo
	}
}

// narrow lets a floating-point addition round. The addend is a power of two, scaled to the value, whose last bit is
// worth one step of f; the low byte of the sum then counts steps, and the exponent is added to that.
func (f float8) narrow(w width) func(operand.Mem) reg.VecVirtual {
	drop := 23 - f.fraction
	value := func(code uint32) uint32 { return code<<drop + (127-f.bias)<<23 }
	leastNormal := value(1 << f.fraction)
	var (
		magnitude, exponent = w.splat(math.MaxInt32), w.splat(0xFF << 23)
		largest, nan, least = w.splat(value(f.largest)), w.splat(value(f.nan)), w.splat(leastNormal)
		scale               = w.splat(drop<<23 + -(leastNormal>>drop)&0xFF) // the low byte cancels the least exponent
		lowByte, signs      = w.splat(0xFF), w.splat(0x80808080)
		unweave             = w.unweave(4)
	)
	code := func(x reg.VecVirtual) reg.VecVirtual {
		// The first minimum passes a NaN through, and the second turns it into the number that has NaN's code.
		abs := w.do(build.VPMINUD, nan, w.do(build.VMINPS, w.and(x, magnitude), largest))
		e := w.do(build.VPMAXUD, least, w.and(abs, exponent))
		steps := w.do(build.VADDPS, abs, w.do(build.VPADDD, scale, e))
		return w.and(w.do(build.VPADDD, steps, w.do(build.VPSRLD, operand.U8(drop), e)), lowByte)
	}
	return func(m operand.Mem) reg.VecVirtual {
		var codes, saturated [2]reg.VecVirtual // saturating keeps the sign
		for i := range codes {
			a, b := m.Offset(2*i*int(w)), m.Offset((2*i+1)*int(w))
			first := code(w.load(a))
			codes[i] = w.do(build.VPACKUSDW, code(w.load(b)), first)
			saturated[i] = w.do(build.VPACKSSDW, b, w.load(a))
		}
		sign := w.and(w.do(build.VPACKSSWB, saturated[1], saturated[0]), signs)
		return unweave(w.or(w.do(build.VPACKUSWB, codes[1], codes[0]), sign))
	}
}

// widen moves the bits to their places in a float16, which the CPU converts, and then corrects the bias.
func (f float8) widen(w width) func(operand.Mem) reg.VecVirtual {
	h, grow := w/2, 10-f.fraction
	lastNumber := f.largest
	if f.largest+1 < f.nan {
		lastNumber++ // infinity
	}
	const pair = 0x10001
	magnitude, last, nan := h.splat(0x7F*pair), h.splat(lastNumber*pair), h.splat(0x7E00*pair)
	var rebias reg.VecVirtual
	if f.bias != 15 {
		rebias = w.splat((127 + 15 - f.bias) << 23)
	}
	return func(m operand.Mem) reg.VecVirtual {
		x := h.do(build.VPMOVZXBW, m)
		code, abs := h.and(x, magnitude), h.vector()
		sign := h.do(build.VPSLLW, operand.U8(8), h.do(build.VPSUBW, code, x))
		build.VPBLENDVB(h.do(build.VPCMPGTW, last, code), nan, h.do(build.VPSLLW, operand.U8(grow), code), abs)
		out := w.do(build.VCVTPH2PS, h.or(abs, sign))
		if rebias != nil {
			out = w.do(build.VMULPS, rebias, out)
		}
		return out
	}
}

func widenF16(w width) func(operand.Mem) reg.VecVirtual {
	return func(m operand.Mem) reg.VecVirtual { return w.do(build.VCVTPH2PS, m) }
}

func widenBF16(w width) func(operand.Mem) reg.VecVirtual {
	return func(m operand.Mem) reg.VecVirtual {
		return w.do(build.VPSLLD, operand.U8(16), w.do(build.VPMOVZXWD, m))
	}
}

func widenU8(w width) func(operand.Mem) reg.VecVirtual {
	return func(m operand.Mem) reg.VecVirtual { return w.do(build.VCVTDQ2PS, w.do(build.VPMOVZXBD, m)) }
}

func clampToBool(w width) func(operand.Mem) reg.VecVirtual {
	ones := w.splat(0x01010101)
	return func(m operand.Mem) reg.VecVirtual { return w.do(build.VPMINUB, m, ones) }
}

func toI32(round instruction) converter {
	return func(w width) func(operand.Mem) reg.VecVirtual {
		return func(m operand.Mem) reg.VecVirtual { return w.do(round, m) }
	}
}

func toBytes(rounding, pack instruction) converter {
	return func(w width) func(operand.Mem) reg.VecVirtual {
		round, unweave := toI32(rounding)(w), w.unweave(4)
		words := func(m operand.Mem) reg.VecVirtual {
			return w.do(build.VPACKSSDW, round(m.Offset(int(w))), round(m))
		}
		return func(m operand.Mem) reg.VecVirtual {
			return unweave(w.do(pack, words(m.Offset(2*int(w))), words(m)))
		}
	}
}
