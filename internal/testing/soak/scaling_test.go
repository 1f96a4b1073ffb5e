package soak

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/hostdev"
	"github.com/tensormem/tensormem/internal/bench/measure"
	"github.com/tensormem/tensormem/view"
)

// bar is how much the time per operation may grow with ten times as much to keep track of.
const bar = 1.5

// The bytes of a view.Buffer, and about those of an arena's record of a block.
const (
	handleSize = 48
	recordSize = 384
)

// workload sets up n things to keep track of, and returns a function that does n operations on them.
type workload func(b *testing.B, n int) (work func() error)

// tenTimes does ten runs of a workload at a scale, spread over so many instances of it.
func tenTimes(b *testing.B, w workload, scale, instances int) measure.Case {
	works := make([]func() error, instances)
	for k := range works {
		works[k] = w(b, scale)
	}
	return measure.Case{Run: measure.Repeat(func() (err error) {
		for k := 0; k < 10 && err == nil; k++ {
			err = works[k%instances]()
		}
		return err
	})}
}

// scaling times operations at a scale and at ten times that, by turns, and fails above the bar. The larger scale also misses the
// CPU's caches more, which is the machine's doing. If there is a floor, it is the least that any implementation does, and what it
// loses is allowed for. Otherwise the smaller scale runs as ten instances, so that both touch as much memory.
func scaling(b *testing.B, name string, scale int, ours, floor workload) {
	b.Run(name, func(b *testing.B) {
		batch, instances := float64(10*scale), 10
		if floor != nil {
			instances = 1
		}
		var cases []measure.Case
		for _, w := range []workload{ours, floor} {
			if w != nil {
				cases = append(cases, tenTimes(b, w, scale, instances), measure.Case{Run: measure.Repeat(w(b, 10*scale))})
			}
		}
		results, err := measure.Effort{Rounds: 21, Turn: 40 * time.Millisecond}.Compare(cases...)
		require.NoError(b, err)
		small, large, allowed := results[0].Nanos/batch, results[1].Nanos/batch, 0.0
		if floor != nil {
			allowed = max(results[3].Nanos-results[2].Nanos, 0) / batch
			b.ReportMetric(allowed, "ns/op-lost-by-two-loads")
		}
		ratio := large / (small + allowed)
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(small, fmt.Sprintf("ns/op@%d", scale))
		b.ReportMetric(large, fmt.Sprintf("ns/op@%d", 10*scale))
		b.ReportMetric(ratio, "ratio")
		if ratio > bar {
			b.Errorf("%.0f ns at %d and %.0f ns at %d, allowing %.0f ns for cache misses: the ratio is %.2f, and the bar %.1f",
				small, scale, large, 10*scale, allowed, ratio, bar)
		}
	})
}

// twoLoads is all that a checked free cannot do without: it reads one of n handles at random, and then the generation in that
// handle's record. As in a Free, which ends in an atomic write, the next operation cannot start early.
func twoLoads(_ *testing.B, n int) func() error {
	type record struct {
		generation atomic.Uint64
		_          [recordSize - 8]byte
	}
	type handle struct {
		record *record
		_      [handleSize - 8]byte
	}
	random, handles := rand.New(rand.NewPCG(2, 0)), make([]handle, n)
	for _, k := range random.Perm(n) {
		handles[k].record = new(record)
	}
	k := 0
	return func() error {
		for range n {
			k = (random.IntN(n) + int(handles[k].record.generation.Add(1)>>63)) % n
		}
		return nil
	}
}

func BenchmarkScaling(b *testing.B) {
	scaling(b, "live buffers, oldest freed", 10_000, func(b *testing.B, n int) func() error {
		next := 0
		return churn(b, n, func() int { next = (next + 1) % n; return next })
	}, nil)
	scaling(b, "live buffers, any freed", 10_000, func(b *testing.B, n int) func() error {
		random := rand.New(rand.NewPCG(2, 0))
		return churn(b, n, func() int { return random.IntN(n) })
	}, twoLoads)
	scaling(b, "queued on one buffer, same bytes", 1000, func(b *testing.B, n int) func() error {
		return queue(b, n, func(a view.Allocator) func(int) view.View[byte] {
			one := view.Must(view.New[byte](a, row))
			return func(int) view.View[byte] { return one }
		})
	}, nil)
	scaling(b, "queued on one buffer, a row each", 1000, func(b *testing.B, n int) func() error {
		return queue(b, n, func(a view.Allocator) func(int) view.View[byte] {
			rows := view.Must(view.New[byte](a, n, row))
			return func(k int) view.View[byte] { return view.Must(rows.Index(0, k)) }
		})
	}, nil)
	scaling(b, "queued on a buffer each", 1000, func(b *testing.B, n int) func() error {
		return queue(b, n, func(a view.Allocator) func(int) view.View[byte] {
			return func(int) view.View[byte] { return view.Must(view.New[byte](a, row)) }
		})
	}, nil)
}

// churn keeps n buffers of random sizes live. An operation frees one and allocates another.
func churn(b *testing.B, n int, victim func() int) func() error {
	a, random := view.Must(arena.New(arena.Options{})), rand.New(rand.NewPCG(1, 0))
	b.Cleanup(func() { require.NoError(b, a.Close()) })
	live := make([]view.Buffer, n)
	replace := func(k int) (err error) {
		if err = live[k].Free(); err == nil {
			live[k], err = a.Allocate(1 + random.IntN(4096))
		}
		return err
	}
	for k := range 3 * n {
		require.NoError(b, replace(k%n))
	}
	return func() (err error) {
		for k := 0; k < n && err == nil; k++ {
			err = replace(victim())
		}
		return err
	}
}

// row is the bytes of one transfer.
const row = 64

// queue puts n uploads on a held stream, and then lets them run. An operation is queueing, running and retiring one.
func queue(b *testing.B, n int, source func(view.Allocator) func(k int) view.View[byte]) func() error {
	m := view.Must(openMachine())
	b.Cleanup(func() { require.NoError(b, m.close(func(int) int { return 0 })) })
	s, to, from := m.streams[0], source(m.memory[view.Device]), source(m.memory[view.Pinned])
	pairs := make([][2]view.View[byte], n)
	for k := range pairs {
		pairs[k] = [2]view.View[byte]{to(k), from(k)}
	}
	return func() (err error) {
		release := s.Device().Emulator().Hold(s)
		for k := 0; k < n && err == nil; k++ {
			err = hostdev.UploadAsync(s, pairs[k][0], pairs[k][1])
		}
		release()
		return errors.Join(err, s.Sync(b.Context()))
	}
}
