package osmem

import (
	"bytes"
	"math"
	"runtime"
	"runtime/debug"
	"sync"
	"testing"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tensormem/tensormem/internal/race"
)

func mustMap(t *testing.T, size int) *Mapping {
	t.Helper()
	m, err := Map(size)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, m.Release()) })
	return m
}

// faults reports whether access ends in a memory fault.
func faults(access func()) (faulted bool) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if r := recover(); r != nil {
			if _, faulted = r.(interface{ Addr() uintptr }); !faulted {
				panic(r)
			}
		}
	}()
	access()
	return false
}

var sink byte

func unreadable(b []byte) bool { return faults(func() { sink = b[0] }) }

func skipUnderRace(t *testing.T) {
	t.Helper()
	if race.Enabled {
		t.Skip("mappings are Go heap")
	}
}

func TestMapGivesZeroedWholePages(t *testing.T) {
	for _, size := range []int{1, PageSize, PageSize + 1, HugePage, HugePage + 1} {
		before := Count()
		m := mustMap(t, size)
		b := m.Bytes()
		require.Equal(t, (size-1)/PageSize*PageSize+PageSize, len(b))
		assert.Equal(t, len(b), cap(b))
		assert.Zero(t, misalignment(b, PageSize))
		assert.Equal(t, len(b), bytes.Count(b, []byte{0}))
		b[0], b[len(b)-1] = 1, 1
		assert.Equal(t, before.Mappings+1, Count().Mappings)

		require.NoError(t, m.Release())
		require.NoError(t, m.Release())
		assert.Nil(t, m.Bytes())
		assert.Equal(t, before, Count())
	}
}

func TestMapRefusesImpossibleSizes(t *testing.T) {
	before := Count()
	for _, size := range []int{0, -1, math.MinInt} {
		_, err := Map(size)
		assert.ErrorContains(t, err, "size must be positive")
	}
	for _, size := range []int{1 << 56, 1 << 62, maxSize, maxSize + 1, math.MaxInt} {
		_, err := Map(size)
		assert.ErrorIs(t, err, ErrNoMemory)
		assert.ErrorContains(t, err, "osmem: map "+sizeText(size))
	}
	assert.Equal(t, before, Count())
}

func TestStaleSliceNeverAliasesNewMemory(t *testing.T) {
	m := mustMap(t, 4*PageSize)
	stale := m.Bytes()
	require.NoError(t, m.Release())
	for range 100 {
		require.NotEqual(t, address(stale), address(mustMap(t, len(stale)).Bytes()))
	}
	assert.Equal(t, !race.Enabled, unreadable(stale))
}

func TestQuarantineIsBoundedAndFirstInFirstOut(t *testing.T) {
	skipUnderRace(t)
	released.drain()
	var order []uintptr
	for range quarantineCount + 10 {
		m := mustMap(t, PageSize)
		order = append(order, address(m.Bytes()))
		require.NoError(t, m.Release())
	}
	assert.Equal(t, quarantineCount, released.count)
	assert.EqualValues(t, quarantineCount*PageSize, released.size)
	assert.Equal(t, order[10], address(released.ring[released.oldest]))
}

func TestProtect(t *testing.T) {
	b := mustMap(t, 3*PageSize).Bytes()
	middle := b[PageSize : 2*PageSize]
	middle[0] = 7
	require.NoError(t, Protect(middle))
	assert.True(t, unreadable(middle))
	assert.True(t, unreadable(middle[PageSize-1:]))
	assert.False(t, unreadable(b[PageSize-1:]))
	assert.False(t, unreadable(b[2*PageSize:]))
	require.NoError(t, Unprotect(middle))
	middle[0]++
	assert.EqualValues(t, 8, middle[0])

	assert.NoError(t, Protect(nil))
	assert.ErrorContains(t, Protect(b[:1]), "not whole pages")
	assert.ErrorContains(t, Protect(b[1:PageSize+1]), "not whole pages")
	assert.False(t, unreadable(b))
}

func TestHeapPagesAreRootedUntilRelease(t *testing.T) {
	b, err := heap.alloc(HugePage)
	require.NoError(t, err)
	require.NoError(t, Protect(b))
	first := weak.Make(&b[0])
	runtime.GC()
	require.NotNil(t, first.Value(), "protected pages were collected")

	for _, page := range heap.live {
		if &page[0] == first.Value() {
			require.NoError(t, heap.free(page))
			assert.False(t, unreadable(page), "the heap got protected pages back")
		}
	}
	runtime.GC()
	assert.Nil(t, first.Value())
}

func TestTouchKeepsContents(t *testing.T) {
	b := mustMap(t, 2*touchShare+PageSize).Bytes()
	for i := 0; i < len(b); i += HugePage {
		b[i] = 9
	}
	for _, node := range []int{-1, 0, 63, math.MaxInt} {
		Touch(b, node, 0)
		Touch(b[1:len(b)-1], node, 1)
		Touch(b[1:2], node, 1)
		Touch(nil, node, 3)
	}
	dirty(b)
	assert.Equal(t, len(b)/HugePage+1, bytes.Count(b, []byte{9}))
}

func TestLockIsCounted(t *testing.T) {
	b := mustMap(t, PageSize).Bytes()
	before := Count()
	require.NoError(t, Lock(b))
	assert.EqualValues(t, len(b), Count().Locked-before.Locked)
	require.NoError(t, Unlock(b))
	assert.Equal(t, before, Count())
}

func TestInjectedFaults(t *testing.T) {
	page := mustMap(t, PageSize).Bytes()
	for name, c := range map[string]struct {
		arm  func(nth int, persistent bool)
		call func() error
	}{
		"map": {FailMap, func() error {
			m, err := Map(1)
			if err != nil {
				return err
			}
			return m.Release()
		}},
		"lock": {FailLock, func() error {
			if err := Lock(page); err != nil {
				return err
			}
			return Unlock(page)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			outcomes := func(nth int, persistent bool) (s string) {
				c.arm(nth, persistent)
				for range 4 {
					if err := c.call(); err != nil {
						assert.ErrorIs(t, err, ErrNoMemory)
						s += "x"
					} else {
						s += "."
					}
				}
				return s
			}
			want := Count()
			want.Injected += 5
			assert.Equal(t, "x...", outcomes(1, false))
			assert.Equal(t, "..x.", outcomes(3, false))
			assert.Equal(t, ".xxx", outcomes(2, true))
			assert.Equal(t, "....", outcomes(0, true))
			assert.Equal(t, want, Count())
		})
	}
}

func TestConcurrentMappingsAreDistinct(t *testing.T) {
	before := Count()
	var wg sync.WaitGroup
	for id := range byte(8) {
		wg.Go(func() {
			for range quarantineCount / 4 {
				m, err := Map(PageSize)
				if !assert.NoError(t, err) {
					return
				}
				m.Bytes()[0] += id
				runtime.Gosched()
				assert.Equal(t, id, m.Bytes()[0])
				assert.NoError(t, m.Release())
			}
		})
	}
	wg.Wait()
	assert.Equal(t, before, Count())
}
