package arena_test

import (
	"math"
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/internal/osmem"
	"github.com/tensormem/tensormem/internal/race"
	"github.com/tensormem/tensormem/shape"
	"github.com/tensormem/tensormem/view"
)

func TestBadOptionsAreRefused(t *testing.T) {
	for _, o := range []arena.Options{{Limit: -1}, {Reserve: -1}, {Limit: mib, Reserve: mib + 1}} {
		_, err := arena.New(o)
		require.ErrorIs(t, err, shape.ErrInvalid, "%+v", o)
	}
	_, err := arena.New(arena.Options{Reserve: math.MaxInt64})
	require.ErrorIs(t, err, arena.ErrNoMemory)
}

func TestBlocksSplitAndMerge(t *testing.T) {
	for _, order := range [][]int{{0, 1, 2, 3}, {3, 2, 1, 0}, {0, 2, 1, 3}, {1, 3, 0, 2}} {
		a := open(t, arena.Options{Limit: 4 * mib, Reserve: 4 * mib})
		var quarters []view.View[byte]
		for k := range 4 {
			quarters = append(quarters, alloc(t, a, mib))
			require.Equal(t, address(quarters[0])+uintptr(k*mib), address(quarters[k]))
		}
		start := address(quarters[0])
		require.Zero(t, a.Stats().LargestFree)
		for _, k := range order {
			free(t, quarters[k])
		}
		require.Equal(t, start, address(alloc(t, a, 4*mib)))
	}
}

func TestBlocksNeverSpanSlabs(t *testing.T) {
	a := open(t, arena.Options{Source: new(ledger)})
	free(t, alloc(t, a, 2*mib), alloc(t, a, 2*mib))
	s := a.Stats()
	require.Equal(t, []int64{2, 4 * mib, 2 * mib}, []int64{s.Slabs, s.Reserved, s.LargestFree})
}

func TestEmptyTensorsTakeNoSlab(t *testing.T) {
	source := new(ledger)
	a := open(t, arena.Options{Source: source})
	v := view.Must(view.New[float32](a, 1, 8, 0, 128))
	require.NoError(t, v.Free())
	require.ErrorIs(t, v.Free(), view.ErrFreed)
	require.Zero(t, source.calls)
}

func TestReserveServesTheFirstRequests(t *testing.T) {
	source := new(ledger)
	a := open(t, arena.Options{Source: source, Reserve: 10 * mib})
	require.Equal(t, arena.Stats{Reserved: 10 * mib, PeakReserved: 10 * mib, LargestFree: 10 * mib, Slabs: 1}, a.Stats())
	alloc(t, a, 3*mib)
	alloc(t, a, 7*mib)
	require.Equal(t, 1, source.calls)
}

func TestTrimReleasesOnlyWhatIsFree(t *testing.T) {
	a := open(t, arena.Options{})
	kept, gone := alloc(t, a, 100), alloc(t, a, 4*mib)
	kept.Set(7, 99)
	raw := view.Must(gone.Data())
	free(t, gone)
	require.NoError(t, a.Trim())
	require.EqualValues(t, osmem.PageSize, a.Stats().Reserved)
	require.EqualValues(t, 7, kept.At(99))

	again := alloc(t, a, 4*mib)
	require.Equal(t, !race.Enabled, faults(raw, 0), "released addresses are not mapped again soon")
	free(t, kept, again)
	require.NoError(t, a.Trim())
	require.Zero(t, a.Stats().Reserved)
}

func TestGrowExtendsInPlace(t *testing.T) {
	a := open(t, arena.Options{Reserve: mib})
	v := alloc(t, a, 100)
	v.Set(7, 99)
	b, ok := a.Grow(v.Tensor().Buffer(), 10_000)
	require.True(t, ok)
	require.Equal(t, 10_000, b.Size())
	require.EqualValues(t, 7, v.At(99))
	require.EqualValues(t, 10_000, a.Stats().Peak)

	next := alloc(t, a, 64)
	require.GreaterOrEqual(t, address(next), address(v)+10_000)
	_, ok = a.Grow(b, 20_000)
	require.False(t, ok, "a neighbour is in the way")
	free(t, next)
	b, ok = a.Grow(b, 20_000)
	require.True(t, ok, "the neighbour has left, if only for a cache")
	_, ok = a.Grow(v.Tensor().Buffer(), 200)
	require.True(t, ok, "an older handle")
	require.EqualValues(t, 20_000, a.Stats().Live)

	free(t, v)
	require.ErrorIs(t, b.Free(), view.ErrFreed)
	s := a.Stats()
	require.Equal(t, []int64{0, mib}, []int64{s.Live, s.LargestFree})
}

func TestGrowRefuses(t *testing.T) {
	a := open(t, arena.Options{Reserve: mib})
	buffer := func(from view.Allocator, size int) view.Buffer { return view.Must(from.Allocate(size)) }
	scoped, empty, stale, last := buffer(arena.NewScope(a), 64), buffer(a, 0), buffer(a, 64), buffer(a, 128)
	require.NoError(t, stale.Free())
	before := a.Stats()
	for name, c := range map[string]struct {
		b    view.Buffer
		size int
	}{
		"smaller": {last, 64}, "negative": {last, -1}, "past the slab": {last, mib}, "overflowing": {last, math.MaxInt},
		"a scope's": {scoped, 128}, "empty": {empty, 64}, "stale": {stale, 64}, "zero value": {view.Buffer{}, 64},
		"another arena's": {buffer(open(t, arena.Options{}), 64), 128},
	} {
		got, ok := a.Grow(c.b, c.size)
		require.False(t, ok, name)
		require.Equal(t, c.b.Size(), got.Size(), name)
	}
	require.Equal(t, before, a.Stats())
}

func TestCloseEndsEverything(t *testing.T) {
	source := new(ledger)
	a := open(t, arena.Options{Source: source})
	views := []view.View[byte]{alloc(t, a, 0), alloc(t, a, 64), alloc(t, a, 20*mib)}
	free(t, alloc(t, a, 512))
	for range 2 {
		require.NoError(t, a.Close())
	}
	for _, v := range views {
		require.ErrorIs(t, v.Free(), view.ErrFreed)
	}
	for _, size := range []int{0, 512, 20 * mib} {
		_, err := a.Allocate(size)
		require.ErrorIs(t, err, arena.ErrClosed)
	}
	require.NoError(t, a.Trim())
	s := a.Stats()
	require.Equal(t, []int{0, 1}, []int{source.held, source.closes})
	require.Equal(t, []int64{0, 0, 0}, []int64{s.Live, s.Reserved, s.Allocs - s.Frees})
}

func TestAHoldOutlivesClose(t *testing.T) {
	for _, guard := range []bool{false, true} {
		for _, scoped := range []bool{false, true} {
			mappings := osmem.Count().Mappings
			a := open(t, arena.Options{Guard: guard})
			var from view.Allocator = a
			if scoped {
				from = arena.NewScope(a)
			}
			v := alloc(t, from, 100)
			alloc(t, a, 4*mib)
			raw, release := view.Must(v.Data()), view.Must(v.Tensor().Hold())
			require.NoError(t, a.Close())
			require.ErrorIs(t, v.Err(), view.ErrFreed)
			require.False(t, faults(raw, 99))
			require.EqualValues(t, 2*mib, a.Stats().Reserved)
			release()
			release()
			require.Zero(t, a.Stats().Reserved)
			require.Equal(t, mappings, osmem.Count().Mappings)
		}
	}
}

func TestOnlyOneOfRacingFreesSucceeds(t *testing.T) {
	a := open(t, arena.Options{})
	views := make([]view.View[byte], 2000)
	for k := range views {
		views[k] = alloc(t, a, 64)
	}
	var group sync.WaitGroup
	var freed [3]int
	for g := range freed {
		group.Go(func() {
			for _, v := range views {
				if v.Free() == nil {
					freed[g]++
				}
			}
		})
	}
	group.Wait()
	require.Equal(t, len(views), freed[0]+freed[1]+freed[2])
	require.EqualValues(t, len(views), a.Stats().Frees)
}

func TestCloseAndTrimRaceWithUse(t *testing.T) {
	for round := range 60 {
		source := new(ledger)
		a := open(t, arena.Options{Source: source, Guard: round%4 == 0})
		var started, group sync.WaitGroup
		started.Add(4)
		for g := range 4 {
			group.Go(func() {
				begun := sync.OnceFunc(started.Done)
				defer begun()
				scope := arena.NewScope(a)
				defer scope.Close()
				for k := 0; ; k++ {
					b, err := []view.Allocator{a, scope}[g%2].Allocate(1 << (k % 23))
					if err != nil {
						assert.Regexp(t, "closed", err)
						return
					}
					if err := b.Free(); err != nil {
						assert.ErrorIs(t, err, view.ErrFreed)
					}
					if k%8 == 7 {
						assert.NoError(t, scope.Reset())
						assert.NoError(t, a.Trim())
						begun()
						runtime.Gosched()
					}
				}
			})
		}
		started.Wait()
		require.NoError(t, a.Close())
		group.Wait()
		s := a.Stats()
		require.Equal(t, []int64{0, 0, 0, s.Allocs}, []int64{s.Live, s.Waiting, s.Reserved, s.Frees})
		require.Zero(t, source.held)
	}
}

func TestErrorsAboutStaleViewsNameTheNumbers(t *testing.T) {
	v := view.Must(view.New[float32](open(t, arena.Options{}), 3, 7))
	require.NoError(t, v.Free())
	_, err := v.Data()
	require.ErrorContains(t, err, "float32[3,7]")
	require.ErrorContains(t, v.Free(), "84 bytes")
}
