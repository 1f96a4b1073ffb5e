package hostdev_test

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/hostdev"
	"github.com/tensormem/tensormem/internal/race"
	"github.com/tensormem/tensormem/internal/testing/devtest"
	"github.com/tensormem/tensormem/pinned"
	"github.com/tensormem/tensormem/view"
)

func TestADeviceAccountsForEveryArena(t *testing.T) {
	t.Setenv("TENSORMEM_DEBUG", "")
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		model, inputs := view.Must(r.Dev.NewArena(arena.Options{Name: "model"})), view.Must(pinned.New(r.Dev, arena.Options{Name: "inputs"}))
		var blocks []view.Buffer
		for k, a := range []view.Allocator{r.Dev, r.S, model, inputs} {
			blocks = append(blocks, view.Must(a.Allocate(1000<<k)))
		}
		live := func() map[string]int64 {
			got := map[string]int64{}
			for _, a := range r.Dev.Arenas() {
				got[a.Location.String()+" "+a.Name] = a.Live
			}
			return got
		}
		require.Subset(t, live(), map[string]int64{"device device": 3000, "device model": 4000, "pinned inputs": 8000, "pinned staging": 0})
		require.EqualValues(t, 7000, r.Dev.Stats().Live)

		for _, b := range blocks {
			require.NoError(t, b.Free())
		}
		require.NoError(t, r.Dev.Trim())
		for _, a := range r.Dev.Arenas() {
			require.Zero(t, a.Reserved, "%s", a)
		}
		require.NoError(t, model.Close())
		require.NotContains(t, live(), "device model")
	})
}

func TestNilDevicesAndStreamsAllocateNothing(t *testing.T) {
	for _, d := range []*hostdev.Device{nil, {}} {
		_, errAllocate := d.AllocateContext(t.Context(), 1)
		_, errArena := d.NewArena(arena.Options{})
		for _, err := range []error{errAllocate, errArena, d.Trim()} {
			require.ErrorIs(t, err, view.ErrInvalid)
		}
		require.Zero(t, d.Stats())
		require.Zero(t, d.StagingStats())
		require.Empty(t, d.Arenas())
	}
	for _, s := range []*hostdev.Stream{nil, {}} {
		_, err := s.Allocate(1)
		require.ErrorIs(t, err, view.ErrInvalid)
	}
}

func TestAStreamsMemoryOutlivesIt(t *testing.T) {
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		s := r.NewStream()
		v := view.Must(view.New[byte](s, 100))
		require.NoError(t, s.Close())
		require.NoError(t, hostdev.ZeroAsync(r.S, v))
		_, err := s.Allocate(1)
		require.ErrorIs(t, err, arena.ErrClosed)
	})
}

func TestAStreamReusesItsFreedMemoryAtOnce(t *testing.T) {
	t.Setenv("TENSORMEM_DEBUG", "") // guard mode reuses nothing at once
	const layer = 1 << 20
	for name, c := range map[string]struct {
		size      func(k int) int
		elsewhere bool // another stream uses each block too
		most      int64
	}{
		"equal":          {size: func(int) int { return layer }, most: 2 * layer},
		"growing":        {size: func(k int) int { return layer + k*layer/64 }, most: 16 * layer},
		"on two streams": {size: func(int) int { return layer }, elsewhere: true, most: 20 * layer},
	} {
		t.Run(name, func(t *testing.T) {
			devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
				other := r.NewStream()
				defer r.Hold(r.S)()
				for k := range 200 {
					v := view.Must(view.Uninit[byte](r.S, c.size(k)))
					require.NoError(t, hostdev.ZeroAsync(r.S, view.Must(v.Slice(0, 0, 64))))
					if c.elsewhere {
						require.NoError(t, hostdev.ZeroAsync(other, view.Must(v.Slice(0, 0, 64))))
					}
					require.NoError(t, v.Free())
				}
				st := r.Dev.Stats()
				require.LessOrEqual(t, st.PeakReserved, c.most)
				require.LessOrEqual(t, st.Waiting, st.Reserved)
			})
		})
	}
}

func TestAStreamDoesNotWaitBehindAnotherForAFewBlocks(t *testing.T) {
	t.Setenv("TENSORMEM_DEBUG", "")
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		slow := r.NewStream()
		defer r.Hold(slow)()
		v := view.Must(view.Uninit[byte](r.S, 2<<20))
		require.NoError(t, hostdev.ZeroAsync(slow, v))
		require.NoError(t, v.Free())
		require.NoError(t, hostdev.ZeroAsync(r.S, view.Must(view.Uninit[byte](r.S, 2<<20))))
		require.NoError(t, r.S.Sync(t.Context()))
	})
}

// Each block is written and read on any streams, and freed while that is queued. Whatever takes its memory must not overtake.
func TestStreamMemoryIsSafeOnEveryStream(t *testing.T) {
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		const blocks, most = 300, 300 << 10
		streams, random := []*hostdev.Stream{r.S, r.NewStream(), r.NewStream()}, rand.New(rand.NewPCG(3, 4))
		anyStream := func() *hostdev.Stream { return streams[random.IntN(len(streams))] }
		scope := arena.NewScope(r.S)
		values := view.Must(view.Uninit[byte](r.Pin, 4, most))
		for k := range 4 {
			require.NoError(t, view.Must(values.Index(0, k)).Fill(byte(1+k)))
		}
		got := view.Must(view.New[byte](r.Pin, blocks, 64))
		release := func() {}
		if r.Controlled() {
			release = r.Hold(r.S)
		}
		for k := range blocks {
			from := view.Allocator(anyStream())
			if k%10 == 0 {
				from = scope
			}
			size := 64 + random.IntN(most-64)
			v, at := view.Must(view.Uninit[byte](from, size)), random.IntN(size-63)
			require.NoError(t, hostdev.UploadAsync(anyStream(), v, view.Must(view.Must(values.Index(0, k%4)).Slice(0, 0, size))))
			require.NoError(t, hostdev.DownloadAsync(anyStream(), view.Must(got.Index(0, k)), view.Must(v.Slice(0, at, at+64))))
			require.NoError(t, v.Free())
			require.NoError(t, scope.Reset())
			if k == blocks/2 {
				release()
			}
		}
		for k := range blocks {
			require.Equal(t, bytes.Repeat([]byte{byte(1 + k%4)}, 64), view.Must(view.Must(got.Index(0, k)).ConstData()), "block %d", k)
		}
		require.NoError(t, scope.Close())
	})
}

func TestAllocatingFromAStreamMakesNoGarbage(t *testing.T) {
	if race.Enabled {
		t.Skip("race builds keep a goroutine for each transfer")
	}
	t.Setenv("TENSORMEM_DEBUG", "")
	devtest.On(t, devtest.Emulated, func(t *testing.T, r *devtest.Rig) {
		pass := func() {
			for range 8 {
				v := view.Must(view.Uninit[byte](r.S, 2<<20))
				if hostdev.ZeroAsync(r.S, view.Must(v.Slice(0, 0, 64))) != nil || v.Free() != nil {
					t.Fatal("a call failed")
				}
			}
			if err := r.S.Sync(t.Context()); err != nil {
				t.Fatal(err)
			}
		}
		testing.AllocsPerRun(200, pass)
		require.Zero(t, testing.AllocsPerRun(200, pass))
	})
}

func TestAScopeOverAStreamDoesNotPileUpItsChunks(t *testing.T) {
	t.Setenv("TENSORMEM_DEBUG", "")
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		const layer = 1 << 20
		scope := arena.NewScope(r.S)
		defer r.Hold(r.S)()
		for range 200 {
			v := view.Must(view.Uninit[byte](scope, layer))
			require.NoError(t, hostdev.ZeroAsync(r.S, view.Must(v.Slice(0, 0, 64))))
			require.NoError(t, scope.Reset())
		}
		require.LessOrEqual(t, r.Dev.Stats().PeakReserved, int64(2*layer))
	})
}

// The end of a chunk is unused by the scope, but the work that the chunk inherited may still write there.
func TestTrimmingAScopeFreesNothingThatInheritedWorkUses(t *testing.T) {
	t.Setenv("TENSORMEM_DEBUG", "")
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		const size = 2 << 20
		other, scope := r.NewStream(), arena.NewScope(r.S)
		sevens, got := view.Must(view.Uninit[byte](r.Pin, size/4)), view.Must(view.Uninit[byte](r.Pin, size/4))
		require.NoError(t, sevens.Fill(7))
		release := r.Hold(r.S)
		old := view.Must(view.Uninit[byte](r.S, size))
		require.NoError(t, hostdev.ZeroAsync(r.S, old))
		require.NoError(t, old.Free())

		require.NoError(t, scope.Reserve(t.Context(), size/2))
		view.Must(view.Uninit[byte](scope, 256))
		require.NoError(t, scope.Trim())
		next := view.Must(view.Uninit[byte](r.Dev, size/4))
		require.NoError(t, hostdev.Upload(other, next, sevens))
		release()
		require.NoError(t, r.S.Sync(t.Context()))
		require.NoError(t, hostdev.Download(other, got, next))
		require.Equal(t, size/4, bytes.Count(view.Must(got.ConstData()), []byte{7}))

		before := r.Dev.Stats().Live
		require.NoError(t, scope.Trim())
		require.Less(t, r.Dev.Stats().Live, before-size/4, "it goes back once the work has ended")
	})
}

func TestTrimDropsTheEventsOfABurst(t *testing.T) {
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		const burst = 500
		d, h := view.Must(view.Uninit[byte](r.Dev, burst)), view.Must(view.New[byte](r.Pin, burst))
		require.NoError(t, h.Fill(7))
		before := r.Counters().Events
		queue := func() (release func()) {
			release = r.Hold(r.S)
			for k := range burst {
				require.NoError(t, hostdev.UploadAsync(r.S, view.Must(d.Slice(0, k, k+1)), view.Must(h.Slice(0, k, k+1))))
			}
			return release
		}
		queue()()
		require.NoError(t, errors.Join(r.S.Sync(t.Context()), r.Dev.Trim()))
		require.LessOrEqual(t, r.Counters().Events, before)

		release := queue()
		require.NoError(t, r.Dev.Trim(), "unfinished work keeps its events")
		release()
		require.NoError(t, errors.Join(h.Fill(0), hostdev.Download(r.S, h, d)))
		require.Equal(t, bytes.Repeat([]byte{7}, burst), view.Must(h.ConstData()))
	})
}
