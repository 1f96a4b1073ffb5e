package hostdev_test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/hostdev"
	"github.com/tensormem/tensormem/internal/driver"
	"github.com/tensormem/tensormem/internal/osmem"
	"github.com/tensormem/tensormem/internal/testing/devtest"
	"github.com/tensormem/tensormem/view"
	"github.com/stretchr/testify/require"
)

// outside describes memory that a test owns as someone else's, and counts the calls of Release.
func outside(owner view.View[float32], released *atomic.Int32) view.View[float32] {
	m := view.Memory{Location: owner.Location(), Size: owner.Size(), Release: func() { released.Add(1) }}
	if m.Location == view.Device {
		m.Address = addressOf(owner)
	} else {
		m.Pointer = view.Must(owner.Tensor().Pointer())
	}
	return view.Must(view.As[float32](view.Must(view.Wrap(m, dtype.F32, owner.Len()))))
}

func TestOutsideMemoryTransfers(t *testing.T) {
	eachHost(t, func(t *testing.T, r *devtest.Rig, host view.Allocator) {
		var released atomic.Int32
		src, d := outside(holding(t, r, host, counting(1, 4)), &released), outside(uninitF32(r.Dev, 4), &released)
		dst, staged := outside(uninitF32(host, 4), &released), r.S.Stats().Staged
		require.NoError(t, errors.Join(hostdev.UploadAsync(r.S, d, src), hostdev.DownloadAsync(r.S, dst, d)))
		requireHolds(t, r.S, counting(1, 4), dst)
		require.Equal(t, src.Location() == view.Host, r.S.Stats().Staged > staged)
		require.Zero(t, released.Load())
		require.NoError(t, errors.Join(src.Free(), d.Free(), dst.Free()))
		require.ErrorIs(t, d.Free(), view.ErrFreed)
		require.EqualValues(t, 3, released.Load())
	})
}

func TestReleaseRunsOnceAfterTheLastTransfer(t *testing.T) {
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		other := r.NewStream()
		for _, a := range []view.Allocator{r.Pin, r.Dev} {
			var released atomic.Int32
			src := outside(holding(t, r, a, counting(1, 4)), &released)
			d, d2 := uninitF32(r.Dev, 4), uninitF32(r.Dev, 4)
			c := trial{dstIn: inDevice, srcIn: memory(src.Location().String()), async: true}
			release, releaseOther := r.Hold(r.S), r.Hold(other)
			require.NoError(t, errors.Join(c.start(r.S, d.Tensor(), src.Padded()), c.start(other, d2.Tensor(), src.Padded()), src.Free()))
			release()
			requireHolds(t, r.S, counting(1, 4), d)
			require.Zero(t, released.Load())
			releaseOther()
			require.Eventually(t, func() bool { return released.Load() > 0 }, time.Minute, time.Millisecond, "with no further call")
			requireHolds(t, other, counting(1, 4), d2)
			require.EqualValues(t, 1, released.Load())
		}
	})
}

// Release may make any call that does not wait for a stream.
func TestReleaseMayCallTheLibrary(t *testing.T) {
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		owner, d, spare := holding(t, r, r.Pin, counting(1, 4)), uninitF32(r.Dev, 4), uninitF32(r.Dev, 4)
		var after hostdev.Event
		result := make(chan error, 1)
		src := view.Must(view.Wrap(view.Memory{Location: view.Pinned, Pointer: view.Must(owner.Tensor().Pointer()), Size: 16, Release: func() {
			_, err := after.Done()
			result <- errors.Join(err, owner.Free(), r.Pin.Trim(), hostdev.ZeroAsync(r.S, spare))
		}}, dtype.F32, 4))
		release := r.Hold(r.S)
		require.NoError(t, hostdev.UploadAsync(r.S, d, src))
		after = view.Must(r.S.Record())
		require.NoError(t, src.Free())
		release()
		require.NoError(t, <-result)
		require.NoError(t, after.Wait(t.Context()))
		requireHolds(t, r.S, counting(1, 4), d)
	})
}

func TestTheDriverHasTheLastWordOnLocations(t *testing.T) {
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		h, d := holding(t, r, r.Host, counting(1, 4)), uninitF32(r.Dev, 4)
		staged := r.S.Stats().Staged
		notPinned := view.Memory{Location: view.Pinned, Pointer: view.Must(h.Tensor().Pointer()), Size: 16}
		require.NoError(t, hostdev.Upload(r.S, d, view.Must(view.Wrap(notPinned, dtype.F32, 4))))
		require.Equal(t, staged+16, r.S.Stats().Staged)
		requireHolds(t, r.S, counting(1, 4), d)
		for _, m := range []view.Memory{
			{Location: view.Device, Address: addressOf(h), Size: 16},
			{Location: view.Device, Address: addressOf(uninitF32(r.Pin, 4)), Size: 16},
			{Location: view.Device, Address: addressOf(d), Size: 1 << 40},
		} {
			require.ErrorIs(t, hostdev.Upload(r.S, view.Must(view.Wrap(m, dtype.F32, 4)), h), view.ErrLocation)
		}
	})
}

func TestPinInPlace(t *testing.T) {
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		data, d := counting(0, 5000), uninitF32(r.Dev, 5000)
		v, unpin, err := hostdev.Pin(r.Dev, data)
		require.NoError(t, err)
		require.Equal(t, view.Pinned, v.Location())
		require.NoError(t, v.Free(), "which does nothing")
		require.NoError(t, errors.Join(hostdev.UploadAsync(r.S, d, v), hostdev.ZeroAsync(r.S, view.Must(d.Slice(0, 0, 2))),
			hostdev.DownloadAsync(r.S, view.Must(v.Slice(0, 10, 14)), view.Must(d.Slice(0, 0, 4))), unpin()))
		require.Equal(t, []float32{9, 0, 0, 2, 3, 14}, data[9:15])
		require.Zero(t, r.S.Stats().Staged)
		require.ErrorIs(t, hostdev.Upload(r.S, d, v), view.ErrFreed)

		v, unpin, err = hostdev.Pin(r.Dev, data)
		require.NoError(t, err)
		empty, unpinEmpty, err := hostdev.Pin[float32](r.Dev, nil)
		require.NoError(t, err)
		require.Zero(t, empty.Len())
		require.NoError(t, r.Dev.Close())
		require.ErrorIs(t, v.Err(), view.ErrFreed)
		require.NoError(t, errors.Join(unpin(), unpinEmpty()))
		_, _, err = hostdev.Pin(r.Dev, data)
		require.ErrorIs(t, err, arena.ErrClosed)
	})
}

func TestUnpinWaitsForTransfersAndThePinKeepsTheSliceAlive(t *testing.T) {
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		d, release := uninitF32(r.Dev, 5000), r.Hold(r.S)
		v, unpin, err := hostdev.Pin(r.Dev, counting(0, 5000))
		require.NoError(t, errors.Join(err, hostdev.UploadAsync(r.S, d, v)))
		runtime.GC()
		result := blocked(t, unpin)
		require.EqualValues(t, 20_000, r.Counters().PinnedBytes)
		release()
		require.NoError(t, result())
		require.Zero(t, r.Counters().PinnedBytes)
		requireHolds(t, r.S, counting(0, 5000), d)
	})
}

func TestPinReadOnly(t *testing.T) {
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		content, path := bytes.Repeat([]byte{1, 2, 3, 4}, 4096), filepath.Join(t.TempDir(), "weights")
		require.NoError(t, os.WriteFile(path, content, 0o600))
		f := view.Must(os.Open(path))
		defer f.Close()
		mapped := view.Must(osmem.MapFile(f, len(content)))
		defer func() { require.NoError(t, osmem.UnmapFile(mapped)) }()
		v, unpin, err := hostdev.PinReadOnly(r.Dev, mapped)
		if r.Kind == devtest.Hardware && errors.Is(err, driver.ErrUnsupported) {
			t.Skip(err)
		}
		require.NoError(t, err)
		d := view.Must(view.Uninit[uint8](r.Dev, len(content)))
		require.NoError(t, hostdev.Upload(r.S, d, v))
		require.Zero(t, r.S.Stats().Staged)
		require.ErrorIs(t, hostdev.Download(r.S, v, d), view.ErrReadOnly)
		require.NoError(t, unpin())
		requireHolds(t, r.S, content, d)
	})
}

func TestPinnedArenasWorkWhereRegisteringDoesNot(t *testing.T) {
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		r.RefuseRegistration()
		mappings := osmem.Count().Mappings
		h, d := holding(t, r, r.Pin, counting(1, 4)), uninitF32(r.Dev, 4)
		require.Zero(t, addressOf(h)%64)
		require.NoError(t, hostdev.Upload(r.S, d, h))
		require.Zero(t, r.S.Stats().Staged)
		requireHolds(t, r.S, counting(1, 4), d)
		require.Equal(t, r.Pin.Stats().Reserved+r.Dev.StagingStats().Reserved, r.Counters().PinnedBytes)
		if r.Kind == devtest.Standin { // the emulated device maps memory itself
			require.Equal(t, mappings, osmem.Count().Mappings)
			require.False(t, r.Open(0).Info().CanPin)
		}
		_, _, err := hostdev.Pin(r.Dev, counting(0, 4))
		require.ErrorIs(t, err, driver.ErrUnsupported)
	})
}
