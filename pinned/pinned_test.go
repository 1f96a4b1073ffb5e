package pinned_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/hostdev"
	"github.com/tensormem/tensormem/internal/driver/emulated"
	"github.com/tensormem/tensormem/internal/osmem"
	"github.com/tensormem/tensormem/internal/testing/devtest"
	"github.com/tensormem/tensormem/pinned"
	"github.com/tensormem/tensormem/view"
)

const mib = 1 << 20

func TestBadArgumentsAreRefused(t *testing.T) {
	_, err := pinned.New(nil, arena.Options{})
	require.ErrorIs(t, err, view.ErrInvalid)
	_, err = pinned.New(pinned.Mlock, arena.Options{Source: struct{ arena.Source }{}})
	require.ErrorIs(t, err, view.ErrInvalid)

	dev := view.Must(hostdev.OpenEmulated())
	require.NoError(t, dev.Close())
	_, err = pinned.New(dev, arena.Options{})
	require.ErrorIs(t, err, arena.ErrClosed)
}

func TestOnlyMemoryPinnedForADeviceSkipsStaging(t *testing.T) {
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		locked := view.Must(pinned.New(pinned.Mlock, arena.Options{}))
		defer locked.Close()
		d := view.Must(view.Uninit[byte](r.Dev, 1000))
		for _, c := range []struct {
			from     *arena.Arena
			location view.Location
			staged   int64
		}{{r.Pin, view.Pinned, 0}, {locked, view.Host, 1000}} {
			h := view.Must(view.New[byte](c.from, 1000))
			require.Equal(t, c.location, h.Location())
			require.NoError(t, hostdev.Upload(r.S, d, h))
			require.Equal(t, c.staged, r.S.Stats().Staged)
		}
	})
}

func TestLittleMoreThanTheRequestIsPinned(t *testing.T) {
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		view.Must(view.Uninit[byte](r.Pin, 64*mib+1))
		require.LessOrEqual(t, r.Pin.Stats().Reserved, int64(66*mib))
		require.Equal(t, r.Pin.Stats().Reserved, r.Counters().PinnedBytes)
	})
}

func TestReservePinsOnce(t *testing.T) {
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		a := view.Must(pinned.New(r.Dev, arena.Options{Reserve: 4 * mib}))
		require.EqualValues(t, 4*mib, r.Counters().PinnedBytes)
		r.Fail(emulated.Registration, 1, true)
		require.Zero(t, testing.AllocsPerRun(10, func() {
			for size := 1; size <= 4*mib; size *= 4 {
				if err := view.Must(view.Uninit[byte](a, size)).Free(); err != nil {
					t.Fatal(err)
				}
			}
		}))
		require.Zero(t, r.Fired())
		require.NoError(t, a.Trim())
		require.Zero(t, r.Counters().PinnedBytes)
	})
}

func TestADriverThatCannotRegisterAllocates(t *testing.T) {
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		r.RefuseRegistration()
		mappings := osmem.Count().Mappings
		h := view.Must(view.New[byte](r.Pin, 1000))
		require.Equal(t, view.Pinned, h.Location())
		require.Equal(t, r.Pin.Stats().Reserved, r.Counters().PinnedBytes)
		require.LessOrEqual(t, osmem.Count().Mappings, mappings+1)
	})
}

func TestClosingTheDeviceClosesItsArenas(t *testing.T) {
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		v := view.Must(view.New[byte](r.Pin, 1000))
		require.NoError(t, r.Dev.Close())
		require.ErrorIs(t, v.Err(), view.ErrFreed)
		require.Zero(t, r.Pin.Stats().Reserved)
		require.NoError(t, r.Pin.Close())
	})
}

func TestAHoldOutlivesTheDevice(t *testing.T) {
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		v := view.Must(view.New[byte](r.Pin, 1000))
		raw, release := view.Must(v.Data()), view.Must(v.Tensor().Hold())
		require.NoError(t, r.Dev.Close())
		require.Equal(t, make([]byte, 1000), raw)
		release()
		require.Zero(t, r.Pin.Stats().Reserved)
	})
}

func TestAFailedLockNeverGivesPageableMemory(t *testing.T) {
	before := osmem.Count()
	a := view.Must(pinned.New(pinned.Mlock, arena.Options{}))
	defer osmem.FailLock(0, false)
	osmem.FailLock(1, true)
	_, err := a.Allocate(100)
	require.ErrorIs(t, err, arena.ErrNoMemory)
	require.Equal(t, before.Mappings, osmem.Count().Mappings)

	osmem.FailLock(0, false)
	view.Must(a.Allocate(100))
	require.Equal(t, before.Locked+a.Stats().Reserved, osmem.Count().Locked)
	require.NoError(t, a.Close())
	require.Equal(t, before.Locked, osmem.Count().Locked)
}
