package soak

import (
	"errors"
	"fmt"
	"math/rand/v2"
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

// batch is the operations in one unit of work, at either scale.
const batch = 10_000

// scaling times a batch at a scale and at ten times that, by turns, and fails above the bar.
func scaling(b *testing.B, name string, scale int, prepare func(b *testing.B, scale int) (work func() error)) {
	b.Run(name, func(b *testing.B) {
		results, err := measure.Effort{Rounds: 21, Turn: 40 * time.Millisecond}.Compare(
			measure.Case{Run: measure.Repeat(prepare(b, scale))}, measure.Case{Run: measure.Repeat(prepare(b, 10*scale))})
		require.NoError(b, err)
		small, large := results[0].Nanos/batch, results[1].Nanos/batch
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(small, fmt.Sprintf("ns/op@%d", scale))
		b.ReportMetric(large, fmt.Sprintf("ns/op@%d", 10*scale))
		b.ReportMetric(large/small, "ratio")
		if large/small > bar {
			b.Errorf("%.0f ns at %d and %.0f ns at %d: the ratio is %.2f, and the bar %.1f", small, scale, large, 10*scale, large/small, bar)
		}
	})
}

func BenchmarkScaling(b *testing.B) {
	scaling(b, "live buffers, oldest freed", 10_000, func(b *testing.B, n int) func() error {
		next := 0
		return churn(b, n, func() int { next = (next + 1) % n; return next })
	})
	scaling(b, "live buffers, any freed", 10_000, func(b *testing.B, n int) func() error {
		random := rand.New(rand.NewPCG(2, 0))
		return churn(b, n, func() int { return random.IntN(n) })
	})
	scaling(b, "queued on one buffer, same bytes", 1000, func(b *testing.B, n int) func() error {
		return queue(b, n, func(a view.Allocator) func(int) view.View[byte] {
			one := view.Must(view.New[byte](a, row))
			return func(int) view.View[byte] { return one }
		})
	})
	scaling(b, "queued on one buffer, a row each", 1000, func(b *testing.B, n int) func() error {
		return queue(b, n, func(a view.Allocator) func(int) view.View[byte] {
			rows := view.Must(view.New[byte](a, n, row))
			return func(k int) view.View[byte] { return view.Must(rows.Index(0, k)) }
		})
	})
	scaling(b, "queued on a buffer each", 1000, func(b *testing.B, n int) func() error {
		return queue(b, n, func(a view.Allocator) func(int) view.View[byte] {
			return func(int) view.View[byte] { return view.Must(view.New[byte](a, row)) }
		})
	})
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
		for k := 0; k < batch && err == nil; k++ {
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
		for range batch / n {
			release := s.Device().Emulator().Hold(s)
			for k := 0; k < n && err == nil; k++ {
				err = hostdev.UploadAsync(s, pairs[k][0], pairs[k][1])
			}
			release()
			err = errors.Join(err, s.Sync(b.Context()))
		}
		return err
	}
}
