//go:build unix

package hostcopy

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/tensormem/tensormem/internal/plan"
	"github.com/tensormem/tensormem/internal/race"
)

// tryCopy compares every way of copying p with a loop over its elements, gaps and margins included.
func tryCopy(t *testing.T, r *rand.Rand, dstMemory, srcMemory guarded, p *plan.Plan, size, dstSpan, srcSpan int) {
	t.Helper()
	dst, d0 := dstMemory.place(r, dstSpan*size)
	src, s0 := srcMemory.place(r, srcSpan*size)
	if r.IntN(16) == 0 {
		clear(src)
	}
	old, want, kept := bytes.Clone(dst), bytes.Clone(dst), *p
	p.Each(p.Rank, func(d, s int) bool {
		copy(want[d0+d*size:][:size], src[s0+s*size:])
		return true
	})
	whole := moving(size, p)
	eachWay(r, &dst[d0], &src[s0], whole, func() { copy(dst, old) }, func(way mover, err error) {
		if err != nil || !bytes.Equal(dst, want) || whole.Plan != kept {
			t.Fatalf("%s, stream %v, size %d, from %p to %p, %v: wrong bytes or error %v",
				way.name, way.stream, size, &src[s0], &dst[d0], kept.Axes[:kept.Rank], err)
		}
	})
}

// seeds is fewer under the detector, which slows the models down and adds nothing to them.
func seeds(n int) int {
	if race.Enabled {
		return n / 10
	}
	return n
}

func FuzzCopy(f *testing.F) {
	fuzzSeeds(f, seeds(30), func(t *testing.T, r *rand.Rand, dst, src guarded) {
		size := 1 << r.IntN(5)
		p, dstSpan, srcSpan := randomPlan(r, 1<<(8+r.IntN(11))/size, false)
		tryCopy(t, r, dst, src, p, size, dstSpan, srcSpan)
	})
}

// FuzzRoutines aims at each vector routine in turn, which plans drawn from the whole space reach too seldom.
func FuzzRoutines(f *testing.F) {
	fuzzSeeds(f, seeds(10), func(t *testing.T, r *rand.Rand, dst, src guarded) {
		size := 1 << r.IntN(4)
		length := func(bytes int) int {
			if n := 1 + r.IntN(bytes/size); r.IntN(2) == 0 {
				return n
			}
			return (1 + r.IntN(bytes/line)) * line / size
		}
		c, n, long := 2+r.IntN(3), length(1<<10), length(8<<10)
		across, many := 16+r.IntN(300), 1+(40<<10)/(n*size)
		shapes := [][2][]int{
			{{long, c}, {1, long + r.IntN(2)}}, // interleave
			{{c, long}, {1, c}},                // split
			{{c, long}, {-1, c}},
			{{long}, {c}}, // gather
			{{long}, {-1}},
			{{c, long}, {1, 0}}, // fill
			{{c, long}, {long + 1, 1}},
			{{many, n}, {n + r.IntN(9), 1}}, // rows
			{{c, across, n}, {n, c * n, 1}},
			{{across, 1 + n%line}, {2 * line, 1}},
			{{across, n}, {1, across}}, // transpose
			{{across, n}, {-1, across}},
			{{across, n}, {1, -across}},
			{{many, n}, {1, many}},
		}
		shape := shapes[r.IntN(len(shapes))]
		p := toDense(shape[0], shape[1])
		srcSpan := 1
		for _, a := range p.Axes[:p.Rank] {
			srcSpan += (a.Len - 1) * abs(a.Src)
		}
		tryCopy(t, r, dst, src, p, size, p.Len(), srcSpan)
	})
}
