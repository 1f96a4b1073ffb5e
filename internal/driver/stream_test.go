package driver_test

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/tensormem/tensormem/internal/driver"
	"github.com/tensormem/tensormem/internal/race"
	"github.com/stretchr/testify/require"
)

func TestHeldStreamsRunNothing(t *testing.T) {
	each(t, func(t *testing.T, r *rig) {
		d, out, e := r.filled(pattern(4, 1)), r.pinned(make([]byte, 4)), r.event()
		require.True(t, must(r.Query(e)), "an event that was never recorded")
		outer, inner := r.Hold(r.s), r.Hold(r.s)
		r.ok(r.try(r.s, down(out, d)))
		r.ok(r.Record(e, r.s))
		inner()
		inner()
		r.pending(e)
		require.Equal(t, make([]byte, 4), out)

		free := r.stream()
		r.ok(r.Fill(free, driver.Fill{Addr: d, Width: 1, Height: 1, Value: 9}))
		r.ok(r.SyncStream(free))

		waiter := r.elsewhere(func(s driver.Session) error { return s.SyncEvent(e) })
		outer()
		r.ok(<-waiter)
		require.True(t, must(r.Query(e)))
		require.Equal(t, []byte{9, 2, 3, 4}, out)
	})
}

func TestLongQueuesKeepTheirOrder(t *testing.T) {
	each(t, func(t *testing.T, r *rig) {
		const n = 1000
		d, e := r.filled(pattern(n+1, 5)), r.event()
		release := r.Hold(r.s)
		for i := range uintptr(n) {
			r.ok(r.try(r.s, linear(driver.DeviceToDevice, d+i+1, d+i, 1)))
		}
		r.ok(r.Record(e, r.s))
		release()
		for !must(r.Query(e)) {
			runtime.Gosched()
		}
		require.Equal(t, []byte{5}, r.read(d+n, 1))
	})
}

func TestStreamWaitAcrossDevices(t *testing.T) {
	each(t, func(t *testing.T, r *rig) {
		shared, e, idle := r.pinned(make([]byte, 4)), r.event(), r.stream()
		d := r.filled(pattern(4, 1))
		release := r.Hold(r.s)
		r.ok(r.try(r.s, down(shared, d)))
		r.ok(r.Record(e, r.s))

		peer := r.peer()
		theirs, after := peer.device(4), peer.event()
		peer.ok(peer.StreamWait(peer.s, e))
		peer.ok(peer.try(peer.s, up(theirs, shared)))
		peer.ok(peer.Record(after, peer.s))

		exit := r.within()
		r.violates(400, r.Record(after, r.s))
		r.ok(r.Record(e, idle))
		require.True(t, must(r.Query(e)))
		exit()

		peer.pending(after)
		release()
		require.Equal(t, pattern(4, 1), peer.read(theirs, 4))
	})
}

func TestDestroyingDoesNotWait(t *testing.T) {
	each(t, func(t *testing.T, r *rig) {
		d, s, e := r.device(1), must(r.NewStream()), must(r.NewEvent())
		release := r.Hold(s)
		r.ok(r.Fill(s, driver.Fill{Addr: d, Width: 1, Height: 1, Value: 3}))
		r.ok(r.Record(e, s))
		r.ok(r.StreamWait(r.s, e))
		r.ok(r.DestroyStream(s))
		r.ok(r.DestroyEvent(e))
		release()
		require.Equal(t, []byte{3}, r.read(d, 1))

		r.violates(400, r.SyncStream(s))
		r.violates(400, r.DestroyStream(s))
		r.violates(400, r.DestroyStream(0))
		r.violates(400, r.SyncEvent(e))
	})
}

func TestCheckStream(t *testing.T) {
	each(t, func(t *testing.T, r *rig) {
		peer := r.peer()
		defer r.within()()
		for _, s := range []driver.Stream{0, 1, r.s} {
			r.ok(r.CheckStream(s))
		}
		r.code(400, r.CheckStream(driver.PerThread))
		r.code(201, r.CheckStream(peer.s))

		d := r.device(1)
		r.ok(r.Fill(0, driver.Fill{Addr: d, Width: 1, Height: 1, Value: 3}))
		r.ok(r.SyncStream(1))
		require.Equal(t, []byte{3}, r.read(d, 1))
	})
}

func TestLossWakesWaitersAndFailsEverything(t *testing.T) {
	each(t, func(t *testing.T, r *rig) {
		d, out, e := r.filled(pattern(4, 1)), r.pinned(make([]byte, 4)), r.event()
		release := r.Hold(r.s)
		r.ok(r.try(r.s, down(out, d)))
		r.ok(r.Record(e, r.s))
		byEvent := r.elsewhere(func(s driver.Session) error { return s.SyncEvent(e) })
		byStream := r.elsewhere(func(s driver.Session) error { return s.SyncStream(r.s) })
		r.pending(e)
		r.lose()
		errs := []error{<-byEvent, <-byStream}
		release()

		_, query := r.Query(e)
		_, alloc := r.Alloc(1)
		_, allocHost := r.AllocHost(1)
		_, available := r.Available()
		_, inspect := r.Inspect(d)
		_, stream := r.NewStream()
		_, event := r.NewEvent()
		for i, err := range append(errs, query, alloc, allocHost, available, inspect, stream, event,
			r.try(r.s, up(d, out)), r.Fill(r.s, driver.Fill{Addr: d, Width: 1, Height: 1}), r.Record(e, r.s),
			r.StreamWait(r.s, e), r.CheckStream(r.s), r.Free(d), r.Register(pointer(out), 4, false),
			r.Unregister(pointer(out)), r.DestroyEvent(e), r.DestroyStream(r.s)) {
			require.ErrorIs(t, err, driver.ErrLost, "call %d", i)
		}
		require.Equal(t, make([]byte, 4), out)
	})
}

// Between calls each goroutine sleeps, which sends one that is not locked to another thread.
func TestSessionsSurviveThreadChanges(t *testing.T) {
	each(t, func(_ *testing.T, r *rig) {
		rigs := []*rig{r, r.peer()}
		var jobs []func()
		errs := make([]error, 12)
		for i := range errs {
			on, other := rigs[i%2], rigs[1-i%2]
			exit := on.within()
			s, d, host := on.stream(), on.device(1), on.pinned([]byte{0, 0})
			exit()
			round := func() error {
				session := must(on.ctx.Enter())
				defer session.Exit()
				host[0]++
				_, first := session.Copy(s, up(d, host[:1]))
				exit := other.within()
				time.Sleep(time.Microsecond)
				exit()
				_, second := session.Copy(s, down(host[1:], d))
				if err := errors.Join(first, second, session.SyncStream(s)); err != nil || host[0] == host[1] {
					return err
				}
				return fmt.Errorf("sent %d, got %d", host[0], host[1])
			}
			jobs = append(jobs, func() {
				for n := 0; n < 50 && errs[i] == nil; n++ {
					errs[i] = round()
					runtime.Gosched()
				}
			})
		}
		var group sync.WaitGroup
		for _, job := range jobs {
			group.Go(job)
		}
		group.Wait()
		r.ok(errors.Join(errs...))
	})
}

func TestSteadyStateDoesNotAllocate(t *testing.T) {
	each(t, func(t *testing.T, r *rig) {
		if race.Enabled && r.standin != nil {
			t.Skip("race builds drop pooled frames at random")
		}
		d, host, e, second := r.device(256), r.pinned(make([]byte, 64)), r.event(), r.stream()
		peer := r.peer()
		theirs, after := peer.device(64), peer.event()
		rows := up(d, host[:4])
		rows.Height, rows.Dst.Pitch, rows.Src.Pitch = 2, 8, 4
		planes := rows
		planes.Depth, planes.Dst.Plane, planes.Src.Plane = 2, 16, 8
		across := planes
		across.Direction, across.Src.Addr, across.Src.Context = driver.DeviceToDevice, theirs, peer.ctx.Handle()
		batch := &driver.Batch{Dst: []uintptr{d}, Src: []uintptr{address(host)}, Size: []uintptr{8}}
		hasBatch := r.ctx.Info().Batch
		ok := func(err error) { must(0, err) }
		require.Zero(t, testing.AllocsPerRun(5, func() {
			for range 40 {
				s := must(r.ctx.Enter())
				for _, c := range [...]driver.Copy{up(d, host), rows, planes, across, down(host, d)} {
					must(s.Copy(r.s, c))
				}
				if hasBatch {
					ok(s.CopyBatch(r.s, batch))
				}
				ok(s.Fill(r.s, driver.Fill{Addr: d, Width: 4, Pitch: 8, Height: 2}))
				ok(s.Record(e, r.s))
				ok(s.StreamWait(second, e))
				must(s.Query(e))
				must(s.Inspect(d))
				must(s.Available())
				ok(s.CheckStream(r.s))

				inner := must(peer.ctx.Enter())
				ok(inner.StreamWait(peer.s, e))
				ok(inner.Record(after, peer.s))
				ok(inner.SyncEvent(after))
				inner.Exit()

				ok(s.SyncStream(second))
				s.Exit()
			}
		}))
	})
}
