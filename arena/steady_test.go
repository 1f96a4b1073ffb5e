package arena_test

import (
	"math/rand/v2"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/view"
)

// pattern returns a function that makes the same random allocations and frees each time, and leaves nothing live.
func pattern(t *testing.T, a view.Allocator, seed uint64) func() {
	source := new(rand.PCG)
	random, live := rand.New(source), make([]view.View[byte], 1+seed%24)
	return func() {
		source.Seed(seed, 0)
		for range 60 {
			v := &live[random.IntN(len(live))]
			free(t, *v)
			*v = alloc(t, a, random.IntN(1<<(6+random.IntN(20))))
		}
		free(t, live...)
		clear(live)
		if scope, ok := a.(*arena.Scope); ok && scope.Reset() != nil {
			t.Fatal("the scope is closed")
		}
	}
}

// oneProcessor makes placement repeatable: a goroutine that moves leaves blocks behind in a cache.
func oneProcessor(t *testing.T) {
	before := runtime.GOMAXPROCS(1)
	t.Cleanup(func() { runtime.GOMAXPROCS(before) })
}

func TestRepeatsDoNotPileUpSlabs(t *testing.T) {
	oneProcessor(t)
	const patterns = 50
	var waste float64
	for seed := range uint64(patterns) {
		a := open(t, arena.Options{Source: new(ledger)})
		repeat := pattern(t, a, seed)
		for range 50 {
			repeat()
		}
		s := a.Stats()
		waste += float64(s.PeakReserved) / float64(s.Peak) / patterns
	}
	require.Less(t, waste, 1.4)
}

func TestARepeatedPatternCostsNothing(t *testing.T) {
	oneProcessor(t)
	for name, over := range map[string]func(*arena.Arena) view.Allocator{
		"arena":            func(a *arena.Arena) view.Allocator { return a },
		"scope":            func(a *arena.Arena) view.Allocator { return arena.NewScope(a) },
		"scope over scope": func(a *arena.Arena) view.Allocator { return arena.NewScope(arena.NewScope(a)) },
	} {
		t.Run(name, func(t *testing.T) {
			for seed := range uint64(40) {
				source := new(ledger)
				repeat := pattern(t, over(open(t, arena.Options{Source: source})), seed)
				for range 40 {
					repeat()
				}
				acquires := source.acquires
				require.Zero(t, testing.AllocsPerRun(20, repeat), "seed %d", seed)
				require.Equal(t, acquires, source.acquires, "seed %d", seed)
			}
		})
	}
}

func TestZeroedTensorsMakeNoGarbage(t *testing.T) {
	a := open(t, arena.Options{})
	require.Zero(t, testing.AllocsPerRun(100, func() {
		if err := view.Must(view.New[float32](a, 8, 16)).Free(); err != nil {
			t.Fatal(err)
		}
	}))
}
