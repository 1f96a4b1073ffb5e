//go:build !purego

package hostcopy

import (
	"golang.org/x/sys/cpu"

	"github.com/tensormem/tensormem/dtype"
)

//go:generate go -C gen run .

func vectorLevels() []*level {
	if !cpu.X86.HasAVX2 || !cpu.X86.HasF16C {
		return nil
	}
	avx2 := level{
		name:    "avx2",
		dense:   linear{denseAVX2, denseStreamedAVX2, line},
		fill:    linear{fillAVX2, fillStreamedAVX2, line},
		reverse: linear{reverseAVX2, reverseStreamedAVX2, line},
		interleave: [...]linear{
			2: {interleave2AVX2, interleave2StreamedAVX2, 2 * line},
			3: {interleave3AVX2, interleave3StreamedAVX2, 3 * line},
			4: {interleave4AVX2, interleave4StreamedAVX2, 4 * line},
		},
		split: [...]linear{
			2: {split2AVX2, split2StreamedAVX2, line},
			3: {split3AVX2, split3StreamedAVX2, line},
			4: {split4AVX2, split4StreamedAVX2, line},
		},
		gather: [...]linear{
			2: {gather2AVX2, gather2StreamedAVX2, line},
			3: {gather3AVX2, gather3StreamedAVX2, line},
			4: {gather4AVX2, gather4StreamedAVX2, line},
		},
		transpose:   [...]planar{transpose1AVX2, transpose2AVX2, transpose4AVX2, transpose8AVX2},
		rows:        rowsAVX2,
		streamRows:  streamRowsAVX2,
		packRows:    packRowsAVX2,
		pickRows:    pickRowsAVX2,
		scaleByOne:  scaleByOneAVX2,
		scaleByEach: scaleByEachAVX2,
		outside64:   outside64AVX2,
		outsideF32:  outsideF32AVX2,
	}
	avx2.conversions[dtype.F16][dtype.F32] = linear{f32ToF16AVX2, f32ToF16StreamedAVX2, 2 * line}
	avx2.conversions[dtype.BF16][dtype.F32] = linear{f32ToBF16AVX2, f32ToBF16StreamedAVX2, 2 * line}
	avx2.conversions[dtype.F8E4M3][dtype.F32] = linear{f32ToE4M3AVX2, f32ToE4M3StreamedAVX2, 2 * line}
	avx2.conversions[dtype.F8E5M2][dtype.F32] = linear{f32ToE5M2AVX2, f32ToE5M2StreamedAVX2, 2 * line}
	avx2.conversions[dtype.F32][dtype.F16] = linear{f16ToF32AVX2, f16ToF32StreamedAVX2, 2 * line}
	avx2.conversions[dtype.F32][dtype.BF16] = linear{bf16ToF32AVX2, bf16ToF32StreamedAVX2, 2 * line}
	avx2.conversions[dtype.F32][dtype.F8E4M3] = linear{e4m3ToF32AVX2, e4m3ToF32StreamedAVX2, 2 * line}
	avx2.conversions[dtype.F32][dtype.F8E5M2] = linear{e5m2ToF32AVX2, e5m2ToF32StreamedAVX2, 2 * line}
	avx2.conversions[dtype.F32][dtype.U8] = linear{u8ToF32AVX2, u8ToF32StreamedAVX2, 2 * line}
	avx2.conversions[dtype.I32][dtype.I64] = linear{i64ToI32AVX2, i64ToI32StreamedAVX2, 2 * line}
	avx2.conversions[dtype.F32][dtype.F64] = linear{f64ToF32AVX2, f64ToF32StreamedAVX2, 2 * line}
	avx2.conversions[dtype.I32][dtype.F32] = linear{f32ToI32AVX2, f32ToI32StreamedAVX2, 2 * line}
	avx2.conversions[dtype.I8][dtype.F32] = linear{f32ToI8AVX2, f32ToI8StreamedAVX2, 2 * line}
	avx2.conversions[dtype.U8][dtype.F32] = linear{f32ToU8AVX2, f32ToU8StreamedAVX2, 2 * line}
	avx2.conversions[dtype.Bool][dtype.U8] = linear{u8ToBoolAVX2, u8ToBoolStreamedAVX2, 2 * line}
	avx2.truncations[dtype.I32] = linear{f32TruncatedToI32AVX2, f32TruncatedToI32StreamedAVX2, 2 * line}
	avx2.truncations[dtype.I8] = linear{f32TruncatedToI8AVX2, f32TruncatedToI8StreamedAVX2, 2 * line}
	avx2.truncations[dtype.U8] = linear{f32TruncatedToU8AVX2, f32TruncatedToU8StreamedAVX2, 2 * line}
	avx2.pixels[dtype.F32][1] = linear{pixels1ToF32AVX2, pixels1ToF32StreamedAVX2, 2 * line}
	avx2.pixels[dtype.F32][3] = linear{pixels3ToF32AVX2, pixels3ToF32StreamedAVX2, 2 * line}
	avx2.pixels[dtype.F32][4] = linear{pixels4ToF32AVX2, pixels4ToF32StreamedAVX2, 2 * line}
	avx2.pixels[dtype.F16][1] = linear{pixels1ToF16AVX2, pixels1ToF16StreamedAVX2, 2 * line}
	avx2.pixels[dtype.F16][3] = linear{pixels3ToF16AVX2, pixels3ToF16StreamedAVX2, 2 * line}
	avx2.pixels[dtype.F16][4] = linear{pixels4ToF16AVX2, pixels4ToF16StreamedAVX2, 2 * line}

	// VBMI2 is not used. It tells apart the first CPUs with AVX-512, which slow the whole core down to run it.
	if !cpu.X86.HasAVX512F || !cpu.X86.HasAVX512BW || !cpu.X86.HasAVX512VBMI2 {
		return []*level{&avx2}
	}
	// The other routines wait for the caches, and gain nothing from wider vectors.
	avx512 := avx2
	avx512.name = "avx512"
	avx512.conversions[dtype.F16][dtype.F32] = linear{f32ToF16AVX512, f32ToF16StreamedAVX512, 2 * line}
	avx512.conversions[dtype.F32][dtype.F16] = linear{f16ToF32AVX512, f16ToF32StreamedAVX512, 2 * line}
	avx512.conversions[dtype.BF16][dtype.F32] = linear{f32ToBF16AVX512, f32ToBF16StreamedAVX512, 2 * line}
	avx512.conversions[dtype.F8E4M3][dtype.F32] = linear{f32ToE4M3AVX512, f32ToE4M3StreamedAVX512, 2 * line}
	avx512.conversions[dtype.F8E5M2][dtype.F32] = linear{f32ToE5M2AVX512, f32ToE5M2StreamedAVX512, 2 * line}
	avx512.conversions[dtype.F32][dtype.F8E4M3] = linear{e4m3ToF32AVX512, e4m3ToF32StreamedAVX512, 2 * line}
	avx512.conversions[dtype.F32][dtype.F8E5M2] = linear{e5m2ToF32AVX512, e5m2ToF32StreamedAVX512, 2 * line}
	return []*level{&avx2, &avx512}
}
