package hostdev_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/hostdev"
	"github.com/tensormem/tensormem/internal/testing/devtest"
	"github.com/tensormem/tensormem/internal/testing/model"
	"github.com/tensormem/tensormem/pinned"
	"github.com/tensormem/tensormem/view"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestHostAccessWaitsForAConflictingTransfer(t *testing.T) {
	type floats = view.View[float32]
	accesses := map[string]struct {
		writes bool
		do     func(h floats) error
	}{
		"Data":      {true, func(h floats) error { _, err := h.Data(); return err }},
		"Set":       {true, func(h floats) error { h.Set(-1, 3); return nil }},
		"Fill":      {true, func(h floats) error { return h.Fill(-1) }},
		"Copy to":   {true, func(h floats) error { return view.Copy(h, view.Must(view.Of(counting(-9, 4), 4))) }},
		"Wait":      {true, func(h floats) error { return h.Tensor().Wait() }},
		"ConstData": {false, func(h floats) error { _, err := h.ConstData(); return err }},
		"At":        {false, func(h floats) error { h.At(3); return nil }},
		"Copy from": {false, func(h floats) error { _, err := elements(nil, h); return err }},
		"WriteTo":   {false, func(h floats) error { _, err := h.WriteTo(io.Discard); return err }},
	}
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		for name, access := range accesses {
			t.Log(name)
			h, d := holding(t, r, r.Pin, counting(1, 4)), uninitF32(r.Dev, 4)
			release := r.Hold(r.S)
			require.NoError(t, hostdev.UploadAsync(r.S, d, h))
			if access.writes {
				result := blocked(t, func() error { return access.do(h) })
				release()
				require.NoError(t, result())
			} else {
				require.NoError(t, access.do(h), "two readers do not conflict")
				release()
			}
			requireHolds(t, r.S, counting(1, 4), d)

			release = r.Hold(r.S)
			require.NoError(t, hostdev.DownloadAsync(r.S, h, d))
			result := blocked(t, func() error { return access.do(h) })
			release()
			require.NoError(t, result())
		}
	})
}

func TestConflictsAreOrderedAcrossStreams(t *testing.T) {
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		old, first, second := counting(0, 4), counting(10, 4), counting(20, 4)
		other := r.NewStream()
		var d, d2, a, b, out view.View[float32]
		for name, c := range map[string]struct {
			held, free func() error
			result     *view.View[float32]
			want       []float32
		}{
			"read after write": {
				func() error { return hostdev.UploadAsync(r.S, d, a) }, func() error { return hostdev.DownloadAsync(other, out, d) }, &out, first},
			"write after read": {
				func() error { return hostdev.DownloadAsync(r.S, out, d) }, func() error { return hostdev.UploadAsync(other, d, a) }, &out, old},
			"write after write": {
				func() error { return hostdev.UploadAsync(r.S, d, a) }, func() error { return hostdev.UploadAsync(other, d, b) }, &d, second},
			"zero after write": {
				func() error { return hostdev.UploadAsync(r.S, d, a) }, func() error { return hostdev.ZeroAsync(other, d) }, &d, make([]float32, 4)},
			"copy after write": {
				func() error { return hostdev.UploadAsync(r.S, d, a) }, func() error { return hostdev.CopyAsync(other, d2, d) }, &d2, first},
			"through the host": {
				func() error { return hostdev.DownloadAsync(r.S, a, d) }, func() error { return hostdev.UploadAsync(other, d2, a) }, &d2, old},
			"staged after read": {
				func() error { return hostdev.DownloadAsync(r.S, out, d) },
				func() error { return hostdev.UploadAsync(other, d, view.Must(view.Of(first, 4))) }, &out, old},
		} {
			t.Log(name)
			d, d2, out = holding(t, r, r.Dev, old), uninitF32(r.Dev, 4), uninitF32(r.Pin, 4)
			a, b = holding(t, r, r.Pin, first), holding(t, r, r.Pin, second)
			release := r.Hold(r.S)
			require.NoError(t, c.held())
			require.NoError(t, c.free(), "the stream waits, not the caller")
			result := blocked(t, func() error { return other.Sync(context.Background()) })
			release()
			require.NoError(t, result())
			requireHolds(t, other, c.want, *c.result)
		}
	})
}

func TestEveryStepOfADownloadFollowsTheFill(t *testing.T) {
	eachHost(t, func(t *testing.T, r *devtest.Rig, host view.Allocator) {
		d, src, column := view.Must(view.New[float32](r.Dev, 3, 4)), holding(t, r, r.Pin, counting(0, 12), 3, 4), uninitF32(host, 3)
		release := r.Hold(r.S)
		require.NoError(t, hostdev.UploadAsync(r.S, d, src))
		result := blocked(t, func() error { return hostdev.Download(r.S, column, view.Must(d.Index(1, 1))) })
		release()
		require.NoError(t, result())
		requireHolds(t, r.S, []float32{1, 5, 9}, column)
	})
}

func TestStagingWaitsForTransfersOnTheHostsSide(t *testing.T) {
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		other := r.NewStream()
		h, d, d2 := uninitF32(r.Pin, 3), holding(t, r, r.Dev, counting(1, 3)), uninitF32(r.Dev, 3)
		reversed := view.Must(h.Step(0, -1))
		release := r.Hold(r.S)
		require.NoError(t, hostdev.DownloadAsync(r.S, h, d))
		result := blocked(t, func() error { return hostdev.UploadAsync(other, d2, reversed) })
		release()
		require.NoError(t, result())
		requireHolds(t, other, []float32{3, 2, 1}, d2)

		release = r.Hold(r.S)
		require.NoError(t, hostdev.UploadAsync(r.S, d2, h))
		result = blocked(t, func() error { return hostdev.DownloadAsync(other, reversed, d) })
		release()
		require.NoError(t, result())
		requireHolds(t, other, []float32{1, 2, 3}, d2)
		requireHolds(t, other, []float32{3, 2, 1}, h)
	})
}

func TestAsyncCallsFinishWithPageableMemory(t *testing.T) {
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		data, d := counting(1, 1000), uninitF32(r.Dev, 1000)
		h := view.Must(view.Of(data, -1))
		release := func() {}
		if r.Controlled() {
			release = r.Hold(r.S)
		}
		require.NoError(t, hostdev.UploadAsync(r.S, d, h))
		clear(data)
		release()
		require.NoError(t, hostdev.DownloadAsync(r.S, h, d))
		require.Equal(t, counting(1, 1000), data)
	})
}

func TestAHeldStreamHoldsUpNothingElse(t *testing.T) {
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		other := r.NewStream()
		h, d := holding(t, r, r.Pin, counting(0, 12), 3, 4), holding(t, r, r.Dev, counting(20, 12), 3, 4)
		row := func(v view.View[float32], i int) view.View[float32] { return view.Must(v.Index(0, i)) }
		large, onDevice := view.Must(view.Of(counting(0, 300_000), -1)), uninitF32(r.Dev, 300_000)
		r.Hold(r.S)
		require.NoError(t, hostdev.UploadAsync(r.S, row(d, 0), row(h, 0)))
		require.NoError(t, hostdev.DownloadAsync(r.S, row(h, 2), row(d, 2)))
		require.NoError(t, hostdev.UploadAsync(r.S, uninitF32(r.Dev, 300_000), large))

		t.Log("other bytes of the same buffers, and other readers")
		require.NoError(t, row(h, 1).Fill(5))
		require.NoError(t, hostdev.Upload(other, row(d, 1), row(h, 0)))
		require.NoError(t, hostdev.Download(other, row(h, 1), row(d, 2)))
		requireHolds(t, other, counting(28, 4), row(h, 1))

		t.Log("staging, new slabs, zeroing, and the upkeep of allocators and streams")
		require.NoError(t, hostdev.Upload(other, onDevice, large))
		requireHolds(t, other, counting(0, 300_000), onDevice)
		requireHolds(t, other, make([]float32, 1<<20), view.Must(view.New[float32](r.Dev, 1<<20)))
		require.NoError(t, errors.Join(uninitF32(r.Pin, 1<<20).Free(), r.Pin.Trim(), r.Dev.Trim(), r.NewStream().Close()))
		require.NoError(t, view.Must(pinned.New(r.Dev, arena.Options{Reserve: 4096})).Close())

		t.Log("reuse behind the held stream's freed blocks")
		require.NoError(t, errors.Join(h.Free(), d.Free(), onDevice.Free()))
		reserved := r.Pin.Stats().Reserved + r.Dev.Stats().Reserved
		for range 40 {
			src, dst := uninitF32(r.Pin, 50_000), uninitF32(r.Dev, 50_000)
			require.NoError(t, errors.Join(hostdev.UploadAsync(other, dst, src), src.Free(), dst.Free(), other.Sync(t.Context())))
		}
		require.Equal(t, reserved, r.Pin.Stats().Reserved+r.Dev.Stats().Reserved)
		require.EqualValues(t, 48, r.Pin.Stats().Waiting)
	})
}

func TestFreedMemoryWaitsForEveryStream(t *testing.T) {
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		other := r.NewStream()
		h, d, d2 := holding(t, r, r.Pin, counting(0, 12), 3, 4), uninitF32(r.Dev, 4), uninitF32(r.Dev, 4)
		address, row := addressOf(h), view.Must(h.Index(0, 2))
		release, releaseOther := r.Hold(r.S), r.Hold(other)
		require.NoError(t, errors.Join(hostdev.UploadAsync(r.S, d, row), hostdev.UploadAsync(other, d2, row), h.Free()))
		require.ErrorIs(t, row.Err(), view.ErrFreed)
		for _, release := range []func(){release, releaseOther} {
			require.EqualValues(t, 48, r.Pin.Stats().Waiting)
			require.NotEqual(t, address, addressOf(holding(t, r, r.Pin, counting(-50, 12))))
			release()
			requireHolds(t, r.S, counting(8, 4), d)
		}
		requireHolds(t, other, counting(8, 4), d2)
		require.Zero(t, r.Pin.Stats().Waiting)
		require.Equal(t, address, addressOf(uninitF32(r.Pin, 12)))
	})
}

func TestATimedOutWaitLeavesTheMemoryBusy(t *testing.T) {
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		h, d := uninitF32(r.Pin, 4), holding(t, r, r.Dev, counting(1, 4))
		release := r.Hold(r.S)
		require.NoError(t, hostdev.DownloadAsync(r.S, h, d))
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		require.ErrorIs(t, r.S.Sync(ctx), context.DeadlineExceeded)
		result := blocked(t, h.Tensor().Wait)
		release()
		require.NoError(t, result())
		require.Equal(t, counting(1, 4), view.Must(h.Data()))
	})
}

func TestEvents(t *testing.T) {
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		var zero hostdev.Event
		require.True(t, view.Must(zero.Done()))
		require.NoError(t, errors.Join(zero.Wait(t.Context()), r.S.After(zero), view.Must(r.S.Record()).Wait(t.Context())))

		h, d := uninitF32(r.Pin, 4), holding(t, r, r.Dev, counting(1, 4))
		raw := view.Must(h.Data())
		require.NoError(t, hostdev.DownloadAsync(r.S, h, d))
		e := view.Must(r.S.Record())
		require.NoError(t, errors.Join(r.S.After(e), e.Wait(t.Context())))
		require.Equal(t, counting(1, 4), raw, "the event orders raw slices too")
		require.NoError(t, r.S.Close())
		require.True(t, view.Must(e.Done()))
		require.NoError(t, r.NewStream().After(e))
		_, err := r.S.Record()
		require.ErrorIs(t, err, arena.ErrClosed)
	})
}

func TestAnEventIsOnePoint(t *testing.T) {
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		d := uninitF32(r.Dev, 4)
		require.NoError(t, hostdev.ZeroAsync(r.S, d))
		early := view.Must(r.S.Record())
		require.NoError(t, early.Wait(context.Background()))
		release := r.Hold(r.S)
		require.NoError(t, hostdev.ZeroAsync(r.S, d)) // this reuses the driver's event
		late := view.Must(r.S.Record())
		require.True(t, view.Must(early.Done()))
		require.False(t, view.Must(late.Done()))
		cancelled, cancel := context.WithCancel(t.Context())
		cancel()
		require.ErrorIs(t, late.Wait(cancelled), context.Canceled)

		var results []func() error
		for _, follower := range []*hostdev.Stream{r.NewStream(), view.Must(r.Second().NewStream())} {
			require.NoError(t, follower.After(late))
			results = append(results, blocked(t, func() error { return follower.Sync(t.Context()) }))
		}
		release()
		require.NoError(t, errors.Join(results[0](), results[1]()))
		require.True(t, view.Must(late.Done()))
	})
}

// A random program over a few buffers and streams gives what it would with every transfer finished at its call.
func TestProgramsRunAsIfInOrder(t *testing.T) {
	const n, steps = 64, 1500
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		rng := rand.New(rand.NewPCG(7, 8))
		streams := []*hostdev.Stream{r.S, r.NewStream(), r.NewStream()}
		places := []memory{inPinned, inPinned, inArena, inDevice, inDevice, inDevice}
		buffers := make([]mirrored, len(places))
		for k := range buffers {
			buffers[k] = mirror(t, r, places[k], noise(rng, dtype.U8, n))
		}
		part := func(length int) model.Layout {
			stride := []int{1, 1, 1, 2, -1}[rng.IntN(5)]
			reach := (length - 1) * stride
			return model.At(rng.IntN(n-max(reach, -reach))-min(reach, 0), []int{length}, []int{stride})
		}
		for step := range steps {
			to, from, length, s := rng.IntN(len(places)), rng.IntN(len(places)), 1+rng.IntN(n/2), streams[rng.IntN(len(streams))]
			c := trial{dstIn: places[to], srcIn: places[from], to: dtype.U8, from: dtype.U8, dst: part(length), src: part(length), async: true}
			switch roll := rng.IntN(20); roll {
			case 0:
				buffers[to].verify(t, r, fmt.Sprint("step ", step))
			case 1:
				require.NoError(t, buffers[to].whole.Free())
				buffers[to] = mirror(t, r, places[to], noise(rng, dtype.U8, n))
			default:
				dst, src := buffers[to].tensor(dtype.U8, c.dst), buffers[from].tensor(dtype.U8, c.src)
				if c.dstIn != inDevice && c.srcIn != inDevice {
					require.NoError(t, view.Copy(dst, src))
				} else {
					require.NoError(t, c.start(s, dst, src.Padded()))
				}
				c.apply(buffers[to].want, slices.Clone(buffers[from].want), nil)
			}
		}
		for _, b := range buffers {
			b.verify(t, r, "at the end")
		}
	})
}

func TestGoroutinesShareStreamsAndBuffers(t *testing.T) {
	const workers, n = 6, 16
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		streams := []*hostdev.Stream{r.S, r.NewStream()}
		in, d, out := uninitF32(r.Pin, workers, n), uninitF32(r.Dev, workers, n), uninitF32(r.Pin, workers, n)
		var all sync.WaitGroup
		for w := range workers {
			in, d, out := view.Must(in.Index(0, w)), view.Must(d.Index(0, w)), view.Must(out.Index(0, w))
			all.Go(func() {
				for round := range 150 {
					want, between := counting(float32(w*1000+round), n), uninitF32(r.Dev, n)
					src := view.Must(view.Of(want, n))
					if round%3 > 0 {
						assert.NoError(t, view.Copy(in, src))
						src = in
					}
					a, b := streams[round%2], streams[(round/2+w)%2]
					assert.NoError(t, errors.Join(hostdev.UploadAsync(a, between, src), hostdev.CopyAsync(b, d, between),
						between.Free(), hostdev.DownloadAsync(a, out, d)))
					if !assert.Equal(t, want, view.Must(out.ConstData())) {
						return
					}
				}
			})
		}
		all.Wait()
	})
}

func TestAZeroTailWaitsOnlyForTransfersOnItself(t *testing.T) {
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		h, d, d2 := holding(t, r, r.Pin, counting(10, 4)), holding(t, r, r.Dev, counting(1, 2)), uninitF32(r.Dev, 4)
		padded := view.Must(view.Pad(d, view.PadZero, 4))
		release := r.Hold(r.S)
		require.NoError(t, errors.Join(hostdev.DownloadAsync(r.S, h, padded), hostdev.DownloadAsync(r.S, h, padded)))
		require.NoError(t, errors.Join(hostdev.DownloadAsync(r.S, view.Must(h.Slice(0, 2, 4)), d), hostdev.UploadAsync(r.S, d2, h)))
		result := blocked(t, func() error { return hostdev.DownloadAsync(r.S, h, padded) })
		release()
		require.NoError(t, result())
		requireHolds(t, r.S, []float32{1, 2, 1, 2}, d2)
		requireHolds(t, r.S, []float32{1, 2, 0, 0}, h)
	})
}
