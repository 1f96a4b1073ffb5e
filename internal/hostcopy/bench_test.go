//go:build linux

package hostcopy

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/internal/plan"
)

// hugePages returns touched memory like an arena's.
func hugePages(b *testing.B, size int) []byte {
	const huge = 2 << 20
	m := mapPages(b, size+2*huge)
	_ = unix.Madvise(m, unix.MADV_HUGEPAGE) // only advice
	for i := range m {
		m[i] = byte(i) & 0x3F
	}
	return m[gap(&m[0], huge):][:size]
}

// eachLevel measures one thread at every level, the twins first.
func eachLevel(b *testing.B, name string, size int, run func() error) {
	defer SetThreads(SetThreads(1))
	defer func(l *level) { best = l }(best)
	for _, best = range levels {
		b.Run(name+"/"+best.name, func(b *testing.B) {
			b.SetBytes(int64(size))
			var err error
			for b.Loop() {
				err = run()
			}
			require.NoError(b, err)
		})
	}
}

func BenchmarkCopy(b *testing.B) {
	dst, src := hugePages(b, 72<<20), hugePages(b, 72<<20)
	for _, c := range []struct {
		name          string
		size          int
		dims, strides []int
	}{
		{"dense-64B", 4, []int{16}, []int{1}},
		{"dense-1MiB", 4, []int{1 << 18}, []int{1}},
		{"dense-4MiB", 4, []int{1 << 20}, []int{1}},
		{"dense-64MiB", 4, []int{1 << 24}, []int{1}},
		{"fill-256B", 4, []int{64}, []int{0}},
		{"fill-16KiB", 4, []int{1 << 12}, []int{0}},
		{"fill-4MiB", 4, []int{1 << 20}, []int{0}},
		{"fill-64MiB", 4, []int{1 << 24}, []int{0}},
		{"transpose-4x4-f32", 4, []int{4, 4}, []int{1, 4}},
		{"transpose-256-f32", 4, []int{256, 256}, []int{1, 256}},
		{"transpose-500-f32", 4, []int{500, 500}, []int{1, 500}},
		{"transpose-512-f32", 4, []int{512, 512}, []int{1, 512}},
		{"transpose-1024-f32", 4, []int{1024, 1024}, []int{1, 1024}},
		{"transpose-4096-f32", 4, []int{4096, 4096}, []int{1, 4096}},
		{"transpose-odd-f32", 4, []int{3001, 2999}, []int{1, 3001}},
		{"transpose-4096-u8", 1, []int{4096, 4096}, []int{1, 4096}},
		{"transpose-4096-f16", 2, []int{4096, 4096}, []int{1, 4096}},
		{"transpose-2048-f64", 8, []int{2048, 2048}, []int{1, 2048}},
		{"interleave-3-f32", 4, []int{32, 224 * 224, 3}, []int{3 * 224 * 224, 1, 224 * 224}},
		{"interleave-64-f32", 4, []int{32, 56 * 56, 64}, []int{64 * 56 * 56, 1, 56 * 56}},
		{"split-3-u8", 1, []int{3, 1080 * 1920}, []int{1, 3}},
		{"split-64-f32", 4, []int{32, 64, 56 * 56}, []int{64 * 56 * 56, 1, 64}},
		{"rows-12B", 4, []int{1 << 20, 3}, []int{4, 1}},
		{"rows-800B", 8, []int{4096, 100}, []int{1000, 1}},
		{"heads-128B", 2, []int{8, 16, 512, 64}, []int{512 * 16 * 64, 64, 16 * 64, 1}},
		{"step-2-f32", 4, []int{8 << 20}, []int{2}},
		{"reverse-f32", 4, []int{8 << 20}, []int{-1}},
		{"swap-channels-u8", 1, []int{1080 * 1920, 3}, []int{3, -1}},
	} {
		p := toDense(c.dims, c.strides)
		eachLevel(b, c.name, p.Len()*c.size, func() error { return Run(pointer(&dst[0]), pointer(&src[0]), moving(c.size, p)) })
	}
}

// BenchmarkConvert counts elements as bytes, and includes the check.
func BenchmarkConvert(b *testing.B) {
	dst, src := hugePages(b, 64<<20), hugePages(b, 128<<20)
	for _, pair := range [][2]dtype.DType{
		{dtype.F32, dtype.F16}, {dtype.F32, dtype.BF16}, {dtype.F32, dtype.F8E4M3}, {dtype.F32, dtype.F8E5M2},
		{dtype.F16, dtype.F32}, {dtype.BF16, dtype.F32}, {dtype.F8E4M3, dtype.F32}, {dtype.F8E5M2, dtype.F32},
		{dtype.U8, dtype.F32}, {dtype.U8, dtype.F16}, {dtype.F64, dtype.F32},
		{dtype.F32, dtype.I8}, {dtype.F32, dtype.U8}, {dtype.F32, dtype.I32}, {dtype.I64, dtype.I32},
	} {
		from, to := pair[0], pair[1]
		if from == dtype.I64 {
			clear(src)
		}
		for _, c := range []struct {
			name string
			p    *plan.Plan
		}{
			{"64Ki", toDense([]int{1 << 16}, []int{1})},
			{"16Mi", toDense([]int{1 << 24}, []int{1})},
			{"transposed", toDense([]int{2048, 2048}, []int{1, 2048})},
			{"split", toDense([]int{3, 1080 * 1920}, []int{1, 3})},
		} {
			eachLevel(b, fmt.Sprintf("%v-%v/%s", from, to, c.name), c.p.Len(), func() error {
				if err := Check(pointer(&src[0]), task(to, from, c.p)); err != nil {
					return err
				}
				return Run(pointer(&dst[0]), pointer(&src[0]), task(to, from, c.p))
			})
		}
	}
}

func BenchmarkThreads(b *testing.B) {
	dst, src := hugePages(b, 64<<20), hugePages(b, 64<<20)
	defer SetThreads(SetThreads(0))
	for _, side := range []int{512, 1024, 4096} {
		p := toDense([]int{side, side}, []int{1, side})
		for _, limit := range []int{1, 0} {
			b.Run(fmt.Sprintf("transpose-%d/limit-%d", side, limit), func(b *testing.B) {
				SetThreads(limit)
				b.SetBytes(int64(4 * p.Len()))
				b.ReportAllocs()
				var err error
				for b.Loop() {
					err = Run(pointer(&dst[0]), pointer(&src[0]), moving(4, p))
				}
				require.NoError(b, err)
			})
		}
	}
}
