package pinned_test

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/hostdev"
	"github.com/tensormem/tensormem/internal/osmem"
	"github.com/tensormem/tensormem/internal/pin"
	"github.com/tensormem/tensormem/internal/race"
	"github.com/tensormem/tensormem/internal/testing/devtest"
	"github.com/tensormem/tensormem/pinned"
	"github.com/tensormem/tensormem/view"
)

func TestWhatTheCgroupLacksIsRefusedUntouched(t *testing.T) {
	pin.RAM = func() (osmem.Size, bool) {
		return osmem.Size{Total: 256 << 20, Available: 40 << 20, Limiter: "cgroup /box"}, true
	}
	defer func() { pin.RAM = osmem.RAM }()
	devtest.On(t, devtest.Emulated, func(t *testing.T, r *devtest.Rig) {
		for _, target := range []pinned.Target{r.Dev, pinned.Mlock} {
			a := view.Must(pinned.New(target, arena.Options{}))
			mappings := osmem.Count().Mappings
			_, err := a.Allocate(64 << 20)
			require.ErrorIs(t, err, arena.ErrNoMemory)
			require.NotErrorIs(t, err, arena.ErrTooLarge)
			require.ErrorContains(t, err, "cgroup /box has 40 MiB available of 256 MiB")
			_, err = a.AllocateContext(t.Context(), 300<<20)
			require.ErrorIs(t, err, arena.ErrTooLarge)
			_, err = pinned.New(target, arena.Options{Reserve: 64 << 20})
			require.ErrorIs(t, err, arena.ErrNoMemory)
			require.Equal(t, mappings, osmem.Count().Mappings)
			require.NoError(t, a.Close())
		}
		view.Must(r.Pin.Allocate(16 << 20))
		if runtime.GOOS == "linux" && !race.Enabled {
			untouched := view.Must(osmem.Map(64 << 20))
			_, _, err := hostdev.Pin(r.Dev, untouched.Bytes())
			require.ErrorContains(t, err, "cgroup /box")
			require.NoError(t, untouched.Release())
		}
	})
}

func TestNilAndZeroTargetsGiveErrors(t *testing.T) {
	for _, target := range []pinned.Target{nil, (*hostdev.Device)(nil), new(hostdev.Device)} {
		_, err := pinned.New(target, arena.Options{})
		require.ErrorIs(t, err, view.ErrInvalid)
	}
}
