package arenatest_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/arena/arenatest"
	"github.com/tensormem/tensormem/hostdev"
	"github.com/tensormem/tensormem/internal/testing/devtest"
	"github.com/tensormem/tensormem/pinned"
	"github.com/tensormem/tensormem/view"
)

type closingAllocator interface {
	view.Allocator
	Close() error
}

func newArena(tb testing.TB, o arena.Options) *arena.Arena {
	a := view.Must(arena.New(o))
	tb.Cleanup(func() { require.NoError(tb, a.Close()) })
	return a
}

// conforms checks a scope over a, a scope over a scope, and then a, which that closes.
func conforms(t *testing.T, a view.Allocator, transfer func(dst, src view.Tensor) error) {
	t.Helper()
	arenatest.Conformance(t, arena.NewScope(a), arenatest.Options{Copy: transfer})
	under := arena.NewScope(a)
	arenatest.Conformance(t, arena.NewScope(under), arenatest.Options{Copy: transfer})
	require.NoError(t, under.Close())
	if counted, ok := a.(interface{ Stats() arena.Stats }); ok {
		require.Zero(t, counted.Stats().Live, "closed scopes keep nothing")
	}
	arenatest.Conformance(t, a, arenatest.Options{Concurrent: true, Copy: transfer})
}

func TestHostAllocatorsConform(t *testing.T) {
	for name, open := range map[string]func() view.Allocator{
		"arena":             func() view.Allocator { return newArena(t, arena.Options{}) },
		"limited":           func() view.Allocator { return newArena(t, arena.Options{Limit: 4 << 20}) },
		"guard":             func() view.Allocator { return newArena(t, arena.Options{Guard: true}) },
		"mlock":             func() view.Allocator { return view.Must(pinned.New(pinned.Mlock, arena.Options{})) },
		"skewed source":     func() view.Allocator { return newArena(t, arena.Options{Source: skewedSource{}}) },
		"outside allocator": func() view.Allocator { return fromHeap(0, func(*view.Memory) {}) },
		"outside pool":      func() view.Allocator { return new(pool) },
		"wrapper":           func() view.Allocator { return allocatorFunc(newArena(t, arena.Options{}).Allocate) },
	} {
		t.Run(name, func(t *testing.T) { conforms(t, open(), nil) })
	}
}

func TestAnAllocatorThatNeverFreesConforms(t *testing.T) {
	scope := arena.NewScope(newArena(t, arena.Options{Limit: 16 << 20}))
	arenatest.Conformance(t, allocatorFunc(scope.Allocate), arenatest.Options{})
}

func transferOn(s *hostdev.Stream) func(dst, src view.Tensor) error {
	return func(dst, src view.Tensor) error {
		if dst.Location() == view.Device {
			return hostdev.Upload(s, dst, src)
		}
		return hostdev.Download(s, dst, src)
	}
}

func TestDeviceAllocatorsConform(t *testing.T) {
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		for _, c := range []struct {
			name string
			closingAllocator
		}{
			{"pinned", r.Pin},
			{"guarded pinned", view.Must(pinned.New(r.Dev, arena.Options{Guard: true}))},
			{"guarded device", view.Must(r.Dev.NewArena(arena.Options{Guard: true}))},
			{"device", r.Dev}, // last, since it closes the others
		} {
			t.Run(c.name, func(t *testing.T) { conforms(t, c.closingAllocator, transferOn(r.S)) })
		}
	})
}

// miscounting reports its bytes rounded.
type miscounting struct{ *arena.Arena }

func (m miscounting) Stats() arena.Stats {
	s := m.Arena.Stats()
	s.Live &^= 63
	return s
}

// addresses is an allocator of made-up device memory, which nothing can read.
func addresses(step uintptr, fill func(uintptr, int, byte) error) allocatorFunc {
	next := uintptr(1 << 20)
	return func(size int) (view.Buffer, error) {
		if size < 0 || size > 1<<30 {
			return view.Buffer{}, arena.ErrNoMemory
		}
		next += step
		return view.NewBuffer(view.Memory{Location: view.Device, Address: next, Size: size, Fill: fill})
	}
}

func TestBrokenAllocatorsFail(t *testing.T) {
	good := newArena(t, arena.Options{})
	fill := func(uintptr, int, byte) error { return nil }
	for name, c := range map[string]struct {
		allocator view.Allocator
		want      string
	}{
		"misaligned":         {fromHeap(8, func(*view.Memory) {}), "sizes check: .* not aligned to 64"},
		"short":              {fromHeap(0, func(m *view.Memory) { m.Size &^= 1 }), `sizes check: Allocate\(1\) gave 0 bytes`},
		"read-only":          {fromHeap(0, func(m *view.Memory) { m.ReadOnly = true }), "sizes check: .* read-only"},
		"two locations":      {fromHeap(0, func(m *view.Memory) { m.Location = view.Location(m.Size % 2) }), "sizes check: .* pinned memory, and 64 are in host"},
		"clamps":             {allocatorFunc(func(size int) (view.Buffer, error) { return good.Allocate(max(size, 0)) }), "refusals check: asking for -1 bytes"},
		"panics":             {allocatorFunc(func(size int) (view.Buffer, error) { return view.Must(good.Allocate(size)), nil }), "refusals check: panic: (?s:.*)conformance_test.go"},
		"scribbles":          {&pool{scribbles: true}, "disjoint check: byte 0 of"},
		"ignores holds":      {&pool{impatient: true}, "hold check: .* still in use"},
		"reset leaves views": {&pool{forgetful: true}, "reset check: .* not view.ErrFreed"},
		"close leaves views": {&pool{immortal: true}, "close check: .* not view.ErrFreed"},
		"miscounts":          {miscounting{newArena(t, arena.Options{})}, "stats check: allocating 1004 bytes"},
		"device overlaps":    {addresses(4096, fill), "disjoint check: .* overlap"},
		"device misaligned":  {addresses(2<<20+64, fill), "not aligned to 256"},
		"device cannot zero": {addresses(2<<20, nil), "zeros check: .* no Fill"},
	} {
		t.Run(name, func(t *testing.T) {
			require.Regexp(t, c.want, failures(t, func(tb testing.TB) { arenatest.Conformance(tb, c.allocator, arenatest.Options{}) }))
		})
	}
	arenatest.Conformance(t, addresses(2<<20, fill), arenatest.Options{})
}

func TestAFillThatDoesNothingFails(t *testing.T) {
	devtest.On(t, devtest.Emulated, func(t *testing.T, r *devtest.Rig) {
		lazy := allocatorFunc(func(size int) (view.Buffer, error) {
			v, err := view.Uninit[byte](r.Dev, size)
			if err != nil {
				return view.Buffer{}, err
			}
			return view.NewBuffer(view.Memory{
				Location: view.Device, Address: view.Must(v.Tensor().Address()), Size: size,
				Release: func() { require.NoError(t, v.Free()) },
				Fill:    func(uintptr, int, byte) error { return nil },
			})
		})
		got := failures(t, func(tb testing.TB) { arenatest.Conformance(tb, lazy, arenatest.Options{Copy: transferOn(r.S)}) })
		require.Regexp(t, `^[^\n]*zeros check: byte 0 of[^\n]*$`, got)
	})
}
