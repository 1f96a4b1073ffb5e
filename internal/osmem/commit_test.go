package osmem

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestReservedPagesAreUsableOnlyWhileCommitted(t *testing.T) {
	m, err := Reserve(4*PageSize - 1)
	require.NoError(t, err)
	defer func() { require.NoError(t, m.Release()) }()
	b := m.Bytes()
	require.Len(t, b, 4*PageSize)
	require.True(t, unreadable(b))

	require.NoError(t, m.Commit(0, 2*PageSize))
	b[0], b[PageSize] = 1, 2
	require.True(t, unreadable(b[2*PageSize:]))
	require.NoError(t, m.Decommit(PageSize, 3*PageSize))
	require.True(t, unreadable(b[PageSize:]))

	require.NoError(t, m.Commit(0, 4*PageSize))
	require.EqualValues(t, 1, b[0])
	require.Equal(t, make([]byte, 3*PageSize), b[PageSize:])
}

func TestDiscardLeavesNeighboursAlone(t *testing.T) {
	m := mustMap(t, 3*PageSize)
	b, ones := m.Bytes(), bytes.Repeat([]byte{1}, PageSize)
	copy(b, bytes.Repeat(ones, 3))
	require.NoError(t, m.Discard(PageSize, 2*PageSize))
	require.NoError(t, m.Restore(0, 3*PageSize))
	b[PageSize] = 2
	require.Equal(t, ones, b[:PageSize])
	require.Equal(t, ones, b[2*PageSize:])
}

func TestPageRangesAreChecked(t *testing.T) {
	m := mustMap(t, 2*PageSize)
	for _, change := range []func(lo, hi int) error{m.Commit, m.Decommit, m.Discard, m.Restore} {
		for _, r := range [][2]int{{-PageSize, 0}, {PageSize, 0}, {0, 3 * PageSize}, {1, PageSize}, {0, 1}} {
			require.ErrorContains(t, change(r[0], r[1]), "not whole pages")
		}
		require.NoError(t, change(PageSize, PageSize))
	}
	FailMap(1, false)
	require.ErrorIs(t, m.Commit(0, PageSize), ErrNoMemory)
}
