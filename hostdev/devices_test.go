package hostdev_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/hostdev"
	"github.com/tensormem/tensormem/internal/testing/devtest"
	"github.com/tensormem/tensormem/view"
	"github.com/stretchr/testify/require"
)

func TestDevicesAndOpen(t *testing.T) {
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		info := r.Dev.Info()
		require.NotEmpty(t, info.Name)
		require.Same(t, r.Dev, r.S.Device())
		require.LessOrEqual(t, view.Must(r.Dev.Available()), info.Memory)
		require.Equal(t, r.Kind == devtest.Emulated, r.Dev.Emulator() != nil)
		if r.Kind != devtest.Emulated {
			all := view.Must(hostdev.Devices())
			require.Equal(t, info, all[0])
			for _, ordinal := range []int{-1, len(all)} {
				_, err := hostdev.Open(ordinal)
				require.ErrorIs(t, err, hostdev.ErrNoDevice)
			}
		}
	})
}

func TestPinnedMemoryServesEveryDevice(t *testing.T) {
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		s, h := view.Must(r.Second().NewStream()), holding(t, r, r.Pin, counting(1, 4))
		d := uninitF32(r.Second(), 4)
		require.NoError(t, hostdev.Upload(s, d, h))
		require.Equal(t, hostdev.StreamStats{Uploaded: 16, Calls: 1}, s.Stats())
		requireHolds(t, s, counting(1, 4), d)

		release := r.Hold(s)
		require.NoError(t, hostdev.UploadAsync(s, view.Must(d.Slice(0, 0, 2)), view.Must(h.Slice(0, 2, 4))))
		result := blocked(t, r.Dev.Close)
		release()
		require.NoError(t, result())
		requireHolds(t, s, []float32{3, 4, 3, 4}, d)
	})
}

func TestCopiesBetweenDevices(t *testing.T) {
	devtest.EachPlatform(t, func(t *testing.T, r *devtest.Rig) {
		rng, theirs := rand.New(rand.NewPCG(9, 10)), view.Must(r.Second().NewStream())
		for round := range 200 {
			with := randomFeatures(rng.IntN)
			with.pad, with.skew = false, false
			c := drawTrial(rng.IntN, [2]memory{inDevice, inDevice}, with)
			content, want := noise(rng, c.from, c.src.Len()), noise(rng, c.to, c.dst.Len())
			c.seed(rng, content)
			src, dst := mirror(t, r, inDevice, content), mirrored{whole: view.Must(view.Uninit[uint8](r.Second(), len(want)))}
			require.NoError(t, hostdev.UploadAsync(theirs, dst.whole, view.Must(view.Of(want, -1))))
			padded := view.Must(view.Pad(src.tensor(c.from, c.src), c.tail, c.paddedDims()...))
			err := c.start([]*hostdev.Stream{r.S, theirs}[round%2], dst.tensor(c.to, c.dst), padded, c.options()...)
			require.NoError(t, src.whole.Free())
			if c.apply(want, content, nil) {
				require.ErrorIs(t, err, view.ErrValue, c)
			} else {
				require.NoError(t, err, c)
			}
			require.Equal(t, want, view.Must(elements(theirs, dst.whole)), c)
		}
	})
}

func TestATensorOnTheWrongDeviceIsAnError(t *testing.T) {
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		far, near, h := uninitF32(r.Second(), 4), holding(t, r, r.Dev, counting(1, 2)), uninitF32(r.Pin, 4)
		where := fmt.Sprint("on device ", r.Second().Info().Ordinal)
		for _, err := range []error{
			hostdev.Upload(r.S, far, h), hostdev.Download(r.S, h, far), hostdev.Copy(r.S, far, far), hostdev.ZeroAsync(r.S, far),
			r.S.Run(tensorsOf(far), nil, func(hostdev.Launch) error { return nil }),
		} {
			require.ErrorIs(t, err, view.ErrLocation)
			require.ErrorContains(t, err, where)
		}
		padded, theirs := view.Must(view.Pad(near, view.PadRepeat, 4)), view.Must(r.Second().NewStream())
		require.ErrorIs(t, hostdev.Copy(r.S, far, padded), view.ErrLocation, "a tail is made at the destination")
		require.NoError(t, hostdev.Copy(theirs, far, padded))
		requireHolds(t, theirs, []float32{1, 2, 2, 2}, far)
	})
}

func TestEmulatedAndCUDADevicesTogether(t *testing.T) {
	for _, kind := range []devtest.Kind{devtest.Standin, devtest.Hardware} {
		devtest.On(t, kind, func(t *testing.T, r *devtest.Rig) {
			fake := view.Must(hostdev.OpenEmulated())
			defer fake.Close()
			s, there := view.Must(fake.NewStream()), uninitF32(fake, 4)
			h, d := uninitF32(r.Pin, 4), holding(t, r, r.Dev, counting(1, 4))
			require.NoError(t, errors.Join(hostdev.DownloadAsync(r.S, h, d), s.After(view.Must(r.S.Record())), hostdev.UploadAsync(s, there, h)))
			require.EqualValues(t, 16, s.Stats().Staged, "memory pinned for one is pageable to the other")
			requireHolds(t, s, counting(1, 4), there)
			require.ErrorIs(t, hostdev.Copy(s, there, d), view.ErrLocation)
			require.ErrorIs(t, hostdev.Copy(r.S, there, d), view.ErrLocation)
		})
	}
}

func TestEmulatorControls(t *testing.T) {
	devtest.On(t, devtest.Emulated, func(t *testing.T, r *devtest.Rig) {
		e := r.Dev.Emulator()
		h, d := holding(t, r, r.Pin, counting(1, 4)), uninitF32(r.Dev, 4)
		require.NotContains(t, view.Must(elements(r.S, view.Must(view.Uninit[uint8](r.Dev, 64)))), byte(0), "fresh memory is poisoned")

		e.FailAllocation(2)
		for k, size := range []int{8, 0, 8, 8} {
			_, err := r.Dev.Allocate(size)
			require.Equal(t, k == 2, errors.Is(err, arena.ErrNoMemory), "allocation %d: %v", k, err)
		}
		e.FailTransfer(2)
		require.NoError(t, hostdev.Upload(r.S, d, h))
		var failure *hostdev.DriverError
		require.ErrorAs(t, hostdev.Upload(r.S, d, h), &failure)
		require.Contains(t, failure.Call, "cuMemcpy")
		require.NoError(t, hostdev.Upload(r.S, d, h))

		e.FailAllocation(1)
		e.FailAllocation(0)
		e.FailTransfer(1)
		e.FailTransfer(0)
		require.NoError(t, errorOf(view.New[float32](r.Dev, 4)))

		first, second := e.Hold(r.S), e.Hold(r.S)
		require.NoError(t, hostdev.ZeroAsync(r.S, d))
		first()
		first()
		result := blocked(t, d.Tensor().Wait)
		second()
		require.NoError(t, result())

		e.Lose()
		require.ErrorIs(t, hostdev.Upload(r.S, d, h), hostdev.ErrLost)
		require.ErrorIs(t, errorOf(r.Dev.Allocate(8)), hostdev.ErrLost)
	})
}
