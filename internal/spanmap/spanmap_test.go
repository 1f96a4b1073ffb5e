package spanmap

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// checked runs a Map beside one number for each address from base.
type checked struct {
	Map
	base      uintptr
	cells     []uint64
	seq, done uint64
}

func (c *checked) set(lo, hi int) {
	c.Set(c.base+uintptr(lo), c.base+uintptr(hi), c.seq, c.done)
	for i := lo; i < hi; i++ {
		c.cells[i] = c.seq
	}
}

func (c *checked) check(t *rapid.T, lo, hi int) {
	var want uint64
	if lo < hi {
		want = slices.Max(c.cells[lo:hi])
	}
	if got := c.Max(c.base+uintptr(lo), c.base+uintptr(hi)); got > want || want > c.done && got != want {
		t.Fatalf("Max(%d, %d) = %d, want %d with %d done", lo, hi, got, want, c.done)
	}
}

func TestAgainstModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		size := rapid.SampledFrom([]int{4, 40, 400}).Draw(t, "size")
		base := rapid.SampledFrom([]uintptr{0, 1 << 30, endOfSpace - uintptr(size)}).Draw(t, "base")
		c := checked{base: base, cells: make([]uint64, size), seq: 1}
		addr := rapid.IntRange(0, size)
		t.Repeat(map[string]func(*rapid.T){
			"set": func(t *rapid.T) {
				c.seq += rapid.Uint64Range(0, 2).Draw(t, "step")
				c.set(addr.Draw(t, "lo"), addr.Draw(t, "hi"))
			},
			"comb": func(t *rapid.T) {
				for i, step := addr.Draw(t, "from"), rapid.IntRange(1, 5).Draw(t, "step"); i < size; i += step {
					c.seq++
					c.set(i, i+1)
				}
			},
			"finish": func(t *rapid.T) { c.done = rapid.Uint64Range(c.done, c.seq).Draw(t, "done") },
			"clear":  func(*rapid.T) { c.Clear(); clear(c.cells) },
			"": func(t *rapid.T) {
				c.check(t, addr.Draw(t, "lo"), addr.Draw(t, "hi"))
				for i := range size {
					c.check(t, i, i+1)
				}
			},
		})
	})
}

// Mostly short intervals make trees of three levels, which a few long ones cut across.
func TestLargeAgainstModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const size = 1 << 14
		rng := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
		lag := rapid.SampledFrom([]uint64{size, 2000, 50}).Draw(t, "lag")
		c := checked{cells: make([]uint64, size)}
		interval := func(oneLongIn int) (lo, hi int) {
			lo, hi = rng.IntN(size), 1+rng.IntN(2)
			if rng.IntN(oneLongIn) == 0 {
				hi = rng.IntN(size >> rng.IntN(8))
			}
			return lo, min(lo+hi, size)
		}
		for i := range 4000 {
			c.seq++
			c.done = c.seq - min(c.seq, lag)
			c.set(interval(max(20, 100*(3500-i))))
			lo, hi := interval(30)
			c.check(t, lo, hi)
		}
	})
}

// orders give the start of the ith of an endless series of 8-byte intervals, of which n are live.
var orders = map[string]func(i, n uint64) uintptr{
	"ascending":  func(i, _ uint64) uintptr { return uintptr(16 * i) },
	"descending": func(i, _ uint64) uintptr { return 1<<40 - uintptr(16*i) },
	"repeated":   func(i, n uint64) uintptr { return uintptr(8 * (i % n)) },
	"random": func(i, _ uint64) uintptr {
		i *= 0x9e3779b97f4a7c15
		return uintptr((i ^ i>>29) * 0xbf58476d1ce4e5b9 >> 24)
	},
}

type series struct {
	Map
	order     func(i, n uint64) uintptr
	seq, live uint64
}

func (s *series) run(steps int) {
	for range steps {
		s.seq++
		lo := s.order(s.seq, s.live)
		s.Max(lo, lo+8)
		s.Set(lo, lo+8, s.seq, s.seq-min(s.seq, s.live))
	}
}

func TestStorageFollowsTheLiveEntries(t *testing.T) {
	for name, order := range orders {
		for _, live := range []int{3, 1000, 10_000} {
			s := series{order: order, live: uint64(live)}
			s.run(30_000 + 5*live)
			assert.Zero(t, testing.AllocsPerRun(5, func() { s.run(1000 + live) }), "%s, %d live", name, live)
			assert.LessOrEqual(t, len(s.tree.nodes), 4+8*live/fanout, "%s, %d live", name, live)
			assert.LessOrEqual(t, s.tree.height, 2, "%s, %d live", name, live)
		}
	}
}

func TestOverwritingAloneBoundsStorage(t *testing.T) {
	var m Map
	rng := rand.New(rand.NewPCG(1, 2))
	for seq := range uint64(100_000) {
		lo := uintptr(rng.IntN(1000))
		m.Set(lo, lo+1+uintptr(rng.IntN(1000)*(rng.IntN(200)/199)), seq+1, 0)
	}
	assert.LessOrEqual(t, len(m.tree.nodes), 4*2000/fanout)
}

func TestOneIntervalNeedsNoStorage(t *testing.T) {
	var m Map
	m.Set(10, 20, 1, 0)
	m.Set(10, 20, 2, 0) // the same
	m.Set(5, 25, 3, 0)  // covering
	m.Set(40, 50, 4, 3) // the other is dead
	assert.EqualValues(t, 4, m.Max(49, 60))
	assert.Nil(t, m.tree)
	assert.LessOrEqual(t, reflect.TypeFor[Map]().Size(), uintptr(48))
}

func TestClearKeepsStorage(t *testing.T) {
	s := series{order: orders["random"], live: 1000}
	assert.Zero(t, testing.AllocsPerRun(3, func() {
		s.run(1000)
		s.Clear()
		s.seq = 0
	}))
	require.Zero(t, s.Max(0, endOfSpace))
}

func BenchmarkMaxAndSet(b *testing.B) {
	for name, order := range orders {
		for _, live := range []int{1, 1000, 10_000} {
			b.Run(fmt.Sprint(name, "/", live), func(b *testing.B) {
				s := series{order: order, live: uint64(live)}
				s.run(5 * live)
				b.ResetTimer()
				s.run(b.N)
			})
		}
	}
}

func BenchmarkWideMax(b *testing.B) {
	for _, live := range []int{1000, 10_000} {
		b.Run(fmt.Sprint(live), func(b *testing.B) {
			s := series{order: orders["random"], live: uint64(live)}
			s.run(live)
			for b.Loop() {
				s.Max(s.lo+1, s.hi-1)
			}
		})
	}
}
