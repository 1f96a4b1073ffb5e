package arena_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/internal/osmem"
	"github.com/tensormem/tensormem/view"
)

func TestAFailingSourceLeavesTheArenaUsable(t *testing.T) {
	source := &ledger{failure: errBroken}
	_, err := arena.New(arena.Options{Source: source, Reserve: mib})
	require.ErrorIs(t, err, errBroken)

	a := open(t, arena.Options{Source: source})
	source.calls = 0
	_, err = a.Allocate(100)
	require.ErrorIs(t, err, errBroken)
	require.NotErrorIs(t, err, arena.ErrNoMemory)
	require.Equal(t, 1, source.calls, "only a lack of memory is worth another try")
	require.Equal(t, arena.Stats{}, a.Stats())
	source.failure = nil
	alloc(t, a, 100)
}

func TestAFullSourceGetsIdleSlabsBackAndIsAskedForLess(t *testing.T) {
	source := &ledger{capacity: 5 * mib}
	a := open(t, arena.Options{Source: source})
	free(t, alloc(t, a, 2*mib), alloc(t, a, 2*mib))
	alloc(t, a, 5*mib)
	require.Equal(t, 5*mib, source.held)
	_, err := a.Allocate(1)
	require.ErrorIs(t, err, arena.ErrNoMemory)
}

func TestFailedMappings(t *testing.T) {
	a := open(t, arena.Options{})
	defer osmem.FailMap(0, false)
	osmem.FailMap(1, true)
	_, err := a.Allocate(100)
	require.ErrorIs(t, err, arena.ErrNoMemory)
	osmem.FailMap(1, false)
	alloc(t, a, 100)
	require.EqualValues(t, osmem.PageSize, a.Stats().Reserved, "the second try is for the exact size")
}

func TestASlabThatCannotBeReleasedStaysCountedAndUnused(t *testing.T) {
	source := new(ledger)
	a := open(t, arena.Options{Source: source})
	v := alloc(t, a, 100)
	start := address(v)
	free(t, v)
	source.stuck = true
	require.ErrorIs(t, a.Trim(), errBroken)
	require.NotEqual(t, start, address(alloc(t, a, 100)))
	require.ErrorIs(t, a.Close(), errBroken)
	require.EqualValues(t, 4*mib, a.Stats().Reserved)

	source.stuck = false
	require.NoError(t, a.Trim())
	require.Zero(t, source.held)
	require.Zero(t, a.Stats().Reserved)
}

func TestMisalignedSlabs(t *testing.T) {
	source := &ledger{skew: 1}
	a := open(t, arena.Options{Source: source})
	for _, size := range []int{2 * mib, 1, 4*mib - 1} {
		require.Zero(t, address(alloc(t, a, size))%256)
	}
	require.EqualValues(t, source.held, a.Stats().Reserved)

	limited := open(t, arena.Options{Source: source, Limit: mib})
	_, err := limited.Allocate(mib)
	require.ErrorIs(t, err, arena.ErrNoMemory)
	alloc(t, limited, mib-256)
	require.EqualValues(t, mib, limited.Stats().PeakReserved)
}

func TestASlabOfTheWrongKindGoesBack(t *testing.T) {
	source := new(pointerSource)
	_, err := open(t, arena.Options{Source: source}).Allocate(1)
	require.ErrorIs(t, err, view.ErrLocation)
	require.Zero(t, source.held)
}

type fillingLedger struct {
	ledger
	fills [][3]int
}

func (f *fillingLedger) Fill(address uintptr, size int, value byte) error {
	f.fills = append(f.fills, [3]int{int(address), size, int(value)})
	return nil
}

func TestDeviceMemoryIsZeroedByItsSource(t *testing.T) {
	a := open(t, arena.Options{Source: new(ledger)})
	_, err := view.New[byte](a, 100)
	require.ErrorContains(t, err, "no Fill")
	require.Zero(t, a.Stats().Live)

	source := new(fillingLedger)
	v := view.Must(view.New[byte](open(t, arena.Options{Source: source}), 100))
	require.Equal(t, [][3]int{{int(address(v)), 100, 0}}, source.fills)
}
