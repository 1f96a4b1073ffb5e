package hostdev_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/hostdev"
	"github.com/tensormem/tensormem/internal/driver"
	"github.com/tensormem/tensormem/internal/driver/emulated"
	"github.com/tensormem/tensormem/internal/race"
	"github.com/tensormem/tensormem/internal/testing/devtest"
	"github.com/tensormem/tensormem/pinned"
	"github.com/tensormem/tensormem/view"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAnAllocationWaitsForBlocksFreedInFlight(t *testing.T) {
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		const n = 16 << 10
		limited := arena.Options{Limit: 2 * 4 * n}
		stalled := r.NewStream()
		for _, a := range []*arena.Arena{view.Must(pinned.New(r.Dev, limited)), view.Must(r.Dev.NewArena(limited))} {
			first, second := holding(t, r, a, counting(1, n)), uninitF32(a, n)
			require.ErrorIs(t, errorOf(a.Allocate(1)), arena.ErrNoMemory)
			d, c := uninitF32(r.Dev, n), trial{dstIn: inDevice, srcIn: memory(first.Location().String()), async: true}
			release, releaseStalled := r.Hold(r.S), r.Hold(stalled)
			require.NoError(t, errors.Join(c.start(stalled, uninitF32(r.Dev, n).Tensor(), second.Padded()), second.Free()))
			require.NoError(t, errors.Join(c.start(r.S, d.Tensor(), first.Padded()), first.Free()))
			require.ErrorIs(t, errorOf(a.Allocate(2*4*n+1)), arena.ErrNoMemory, "what can never fit is refused at once")
			result := blocked(t, func() error { return errorOf(view.New[float32](a, n)) })
			release()
			require.NoError(t, result(), "whichever stream finishes first ends the wait")
			requireHolds(t, r.S, counting(1, n), d)
			require.ErrorIs(t, errorOf(a.Allocate(4*n+1)), arena.ErrNoMemory, "and so is what cannot fit beside the live blocks")
			releaseStalled()
		}
	})
}

func TestAFullDeviceWaitsForBlocksFreedInFlight(t *testing.T) {
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		const n = 1 << 19
		d, release := uninitF32(r.Dev, n), r.Hold(r.S)
		require.NoError(t, errors.Join(hostdev.ZeroAsync(r.S, d), d.Free()))
		r.Fail(emulated.Allocation, 1, true)
		result := blocked(t, func() error { return errorOf(r.Dev.Allocate(4 * n)) })
		release()
		require.NoError(t, result())
		require.ErrorIs(t, errorOf(r.Dev.Allocate(4*n)), arena.ErrNoMemory)
	})
}

func TestMoreThanTheDeviceHasIsRefused(t *testing.T) {
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		size := 4 * r.Dev.Info().Memory
		err := errorOf(r.Dev.Allocate(int(size)))
		require.ErrorIs(t, err, arena.ErrNoMemory)
		require.ErrorContains(t, err, fmt.Sprint(size))
		requireHolds(t, r.S, counting(1, 4), holding(t, r, r.Dev, counting(1, 4)))
	})
}

func TestStagingIsBounded(t *testing.T) {
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		const rows, n = 10, 1 << 20
		row, d := view.Must(view.Of(counting(0, n), n)), uninitF32(r.Dev, rows, n)
		all := view.Must(view.Must(row.Broadcast(rows, n)).Clone(r.Host))
		upload := func() error { return hostdev.UploadAsync(r.S, d, all) }
		if r.Controlled() {
			other, release := r.NewStream(), r.Hold(r.S)
			result := blocked(t, upload)
			awaitStaged(t, r.S, 16<<20)
			require.NoError(t, hostdev.Upload(other, uninitF32(r.Dev, n), row), "another stream has staging of its own")
			require.EqualValues(t, 16<<20, r.S.Stats().Staged)
			release()
			require.NoError(t, result())
		} else {
			require.NoError(t, upload())
		}
		requireHolds(t, r.S, counting(0, n), view.Must(d.Index(0, rows-1)))
		require.LessOrEqual(t, r.Dev.StagingStats().PeakReserved, int64(24<<20))
		require.NoError(t, r.Dev.Trim())
		require.Zero(t, r.Dev.StagingStats().Reserved)
	})
}

func TestManyStalledStreamsShareOneBoundOnStaging(t *testing.T) {
	devtest.On(t, devtest.Emulated, func(t *testing.T, r *devtest.Rig) {
		const n = 1 << 17
		src := view.Must(view.Of(make([]float32, n), n))
		upload := func(s *hostdev.Stream, d view.View[float32]) error { return hostdev.UploadAsync(s, d, src) }
		for range 3 {
			s, d := r.NewStream(), uninitF32(r.Dev, n)
			r.Hold(s)
			for range 32 {
				require.NoError(t, upload(s, d))
			}
		}
		d, release := uninitF32(r.Dev, n), r.Hold(r.S)
		require.NoError(t, upload(r.S, d), "every stream gets one chunk")
		result := blocked(t, func() error { return upload(r.S, d) })
		release()
		require.NoError(t, result())
	})
}

func TestManyTransfersAtOnceStageInSmallChunks(t *testing.T) {
	devtest.On(t, devtest.Emulated, func(t *testing.T, r *devtest.Rig) {
		const n, calls = 16 << 20, 24
		src, dst, release := view.Must(view.Uninit[uint8](r.Dev, n)), view.Must(view.Uninit[uint8](r.Host, calls, n)), r.Hold(r.S)
		var results []func() error
		for k := range calls {
			staged := r.S.Stats().Staged
			results = append(results, blocked(t, func() error { return hostdev.Download(r.S, view.Must(dst.Index(0, k)), src) }))
			awaitStaged(t, r.S, staged+1<<20)
		}
		held := r.Dev.StagingStats().Live
		r.Lose() // which spares moving the bytes
		release()
		for _, result := range results {
			require.ErrorIs(t, result(), hostdev.ErrLost)
		}
		require.LessOrEqual(t, held, int64(32+calls)<<20)
	})
}

func TestEventsAreReusedWithoutAnyWait(t *testing.T) {
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		r.NeedControl()
		h, d := uninitF32(r.Pin, 4), view.Must(view.Uninit[uint8](r.Dev, 4))
		dst, finished := uninitF32(r.Dev, 4), make(chan struct{})
		for range 200 {
			for range 10 {
				require.NoError(t, hostdev.UploadAsync(r.S, dst, h))
			}
			// The stream catches up, and the library is not told.
			if r.Standin != nil {
				require.NoError(t, r.Standin.Finish(driver.Stream(r.S.Handle())))
				continue
			}
			require.NoError(t, r.S.Run(nil, tensorsOf(d), func(l hostdev.Launch) error {
				return r.Dev.Emulator().Kernel(l, func() { finished <- struct{}{} })
			}))
			<-finished
		}
		require.Less(t, r.Counters().Events, int64(64))
	})
}

func TestTheSteadyStateCostsNothing(t *testing.T) {
	if race.Enabled {
		t.Skip("race builds keep a goroutine for each transfer")
	}
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		type floats = view.View[float32]
		background := context.Background()
		other, hostScope, deviceScope := r.NewStream(), arena.NewScope(r.Pin), arena.NewScope(r.Dev)
		defer hostScope.Close()
		defer deviceScope.Close()
		h, d, d2 := holding(t, r, r.Pin, counting(0, 64), 8, 8), holding(t, r, r.Dev, counting(0, 64), 8, 8), uninitF32(r.Dev, 8, 8)
		pageable, halves := view.Must(view.Of(counting(0, 64), 8, 8)), view.Must(view.New[dtype.Float16](r.Dev, 8, 8))
		ints := view.Must(view.New[int16](r.Host, 8, 8))
		large, largeD := view.Must(view.New[float32](r.Host, 150_000)), uninitF32(r.Dev, 150_000)
		reads, writes := tensorsOf(d), tensorsOf(d2)
		corner := func(v floats) floats { return view.Must(view.Must(v.Slice(0, 0, 5)).Slice(1, 0, 3)) }
		roundTrip := func(device, host view.Tensor, options ...hostdev.Option) error {
			return cmp.Or(hostdev.UploadAsync(r.S, device, host, options...), hostdev.Download(other, host, device, options...))
		}
		padded := func(tail view.Tail) func() error {
			return func() error {
				return cmp.Or(hostdev.UploadAsync(r.S, d, view.Must(view.Pad(corner(h), tail, 8, 8))),
					hostdev.Download(r.S, h, view.Must(view.Pad(corner(d), tail, 8, 8))))
			}
		}
		request := func(host, device view.Allocator) error {
			src, dst := uninitF32(host, 8, 8), view.Must(view.New[float32](device, 8, 8))
			return cmp.Or(hostdev.UploadAsync(r.S, dst, src), src.Free(), dst.Free())
		}
		for name, work := range map[string]func() error{
			"pinned":     func() error { return roundTrip(d.Tensor(), h.Tensor()) },
			"typed, 2D":  func() error { return hostdev.Upload(r.S, corner(d), corner(h)) },
			"packed":     func() error { return roundTrip(d.Tensor(), view.Must(h.Permute(1, 0)).Tensor()) },
			"pageable":   func() error { return roundTrip(d.Tensor(), pageable.Tensor()) },
			"chunks":     func() error { return roundTrip(largeD.Tensor(), large.Tensor()) },
			"converting": func() error { return roundTrip(halves.Tensor(), h.Tensor(), hostdev.Convert) },
			"checking":   func() error { return roundTrip(d.Tensor(), ints.Tensor(), hostdev.Convert) },
			"zero tail":  padded(view.PadZero),
			"repetition": padded(view.PadRepeat),
			"on device":  func() error { return cmp.Or(hostdev.ZeroAsync(other, d2), hostdev.Copy(r.S, d2, d)) },
			"overlap":    func() error { return hostdev.Copy(r.S, view.Must(d.Slice(0, 1, 8)), view.Must(d.Slice(0, 0, 7))) },
			"host access": func() error {
				return cmp.Or(hostdev.DownloadAsync(r.S, h, d), errorOf(h.Data()))
			},
			"events": func() error {
				err := hostdev.ZeroAsync(r.S, d2)
				e := view.Must(r.S.Record())
				return cmp.Or(err, other.After(e), errorOf(e.Done()), e.Wait(t.Context()), other.Sync(background))
			},
			"Run": func() error {
				return cmp.Or(other.Run(reads, writes, func(hostdev.Launch) error { return nil }), other.Sync(background))
			},
			"free in flight": func() error { return cmp.Or(request(r.Pin, r.Dev), r.S.Sync(background)) },
			"reset in flight": func() error {
				return cmp.Or(request(hostScope, deviceScope), hostScope.Reset(), deviceScope.Reset(), r.S.Sync(background))
			},
		} {
			run := func() {
				if err := work(); err != nil {
					t.Fatal(name, err)
				}
			}
			for range 100 { // a stream that nobody waits for makes some events before it looks for finished ones
				run()
			}
			reserved := func() [3]int64 { return [3]int64{r.Pin.Stats().Slabs, r.Dev.Stats().Slabs, r.Dev.StagingStats().Slabs} }
			before := reserved()
			if r.Controlled() { // so that giving a slab back and taking another would show
				r.Fail(emulated.Allocation, 1, true)
				r.Fail(emulated.Registration, 1, true)
			}
			assert.Zero(t, testing.AllocsPerRun(50, run), name)
			assert.Equal(t, before, reserved(), name)
			if r.Controlled() {
				assert.Zero(t, r.Fired(), name)
				r.Fail(emulated.Allocation, 0, false)
				r.Fail(emulated.Registration, 0, false)
			}
		}
	})
}
