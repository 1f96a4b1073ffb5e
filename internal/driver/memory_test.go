package driver_test

import (
	"bytes"
	"math"
	"testing"

	"github.com/tensormem/tensormem/internal/driver"
	"github.com/tensormem/tensormem/internal/driver/emulated"
	"github.com/stretchr/testify/require"
)

func TestFreshMemoryIsPoisoned(t *testing.T) {
	each(t, func(t *testing.T, r *rig) {
		const size = 700_001
		d := r.device(size)
		require.Zero(t, d%256)
		r.ok(r.Fill(r.s, driver.Fill{Addr: d + 300_000, Width: 1, Height: 1}))
		got := r.read(d, size)
		require.Equal(t, 1, bytes.Count(got, []byte{0}))
		require.Zero(t, got[300_000])

		p := must(r.AllocHost(100))
		host := bytesAt(p, 100)
		require.NotContains(t, host, byte(0))
		r.ok(r.try(r.s, down(host, d+300_000)))
		r.ok(r.SyncStream(r.s))
		require.Equal(t, got[300_000:][:100], host)
		r.violates(713, r.Unregister(p))
		r.ok(r.FreeHost(p))
	})
}

func TestCapacity(t *testing.T) {
	each(t, func(t *testing.T, r *rig) {
		total := r.ctx.Info().Memory
		require.Equal(t, total, must(r.Available()))
		r.device(1000)
		require.Equal(t, total-1000, must(r.Available()))
		_, err := r.Alloc(int(total) - 999)
		require.ErrorIs(t, err, driver.ErrOutOfMemory)
		_, err = r.Alloc(math.MaxInt)
		require.ErrorIs(t, err, driver.ErrOutOfMemory)
		_, err = r.AllocHost(math.MaxInt)
		require.ErrorIs(t, err, driver.ErrOutOfMemory)
		_, err = r.Alloc(0)
		r.violates(1, err)
	})
}

func TestFreeing(t *testing.T) {
	each(t, func(t *testing.T, r *rig) {
		d, host := must(r.Alloc(64)), r.pages(64)
		r.ok(r.Register(pointer(host), 64, false))
		release := r.Hold(r.s)
		r.ok(r.try(r.s, up(d, host)))
		r.violates(1, r.Free(d))
		r.violates(1, r.Unregister(pointer(host)))
		release()
		r.ok(r.SyncStream(r.s))

		r.violates(1, r.Free(d+1))
		r.violates(1, r.FreeHost(pointer(host)))
		r.violates(713, r.Unregister(pointer(host[1:])))
		r.ok(r.Free(d))
		r.ok(r.Unregister(pointer(host)))
		require.NotEqual(t, d, r.device(64))
		r.violates(1, r.Free(d))
		r.violates(713, r.Unregister(pointer(host)))
	})
}

func TestRegistrationsServeEveryDevice(t *testing.T) {
	each(t, func(t *testing.T, r *rig) {
		pages := r.pages(300)
		copy(pages, pattern(300, 0))
		r.register(pages[100:200], false)
		p := must(r.AllocHost(100))
		r.later(func() error { return r.FreeHost(p) })

		peer := r.peer()
		for _, b := range [][]byte{pages, pages[:101], pages[199:], pages[120:130]} {
			require.ErrorIs(t, peer.Register(pointer(b), len(b), false), driver.ErrRegistered)
		}
		d := peer.device(100)
		peer.ok(peer.try(peer.s, up(d, pages[100:200])))
		peer.ok(peer.try(peer.s, down(bytesAt(p, 100), d)))
		peer.ok(peer.SyncStream(peer.s))
		require.Equal(t, pages[100:200], bytesAt(p, 100))
	})
}

func TestInspect(t *testing.T) {
	each(t, func(t *testing.T, r *rig) {
		host, peer := r.pinned(make([]byte, 40)), r.peer()
		d := peer.device(100)
		defer r.within()()
		require.Equal(t, driver.Range{Kind: driver.Device, Ordinal: peer.ctx.Info().Ordinal, Context: peer.ctx.Handle(), Base: d, Size: 100},
			must(r.Inspect(d+99)))
		require.Equal(t, driver.Range{Kind: driver.Pinned, Context: r.ctx.Handle(), Base: address(host), Size: 40},
			must(r.Inspect(address(host)+7)))
		for _, unknown := range []uintptr{0, d + 100, address(host) + 40, math.MaxUint64} {
			require.Zero(t, must(r.Inspect(unknown)))
		}
	})
}

func TestInjectedFailures(t *testing.T) {
	each(t, func(t *testing.T, r *rig) {
		d, host, spare, e := r.device(8), r.pinned(make([]byte, 8)), r.pages(8), r.event()
		then := func(err error, undo func() error) error {
			if err == nil {
				r.ok(undo())
			}
			return err
		}
		sync := func() error { return r.SyncStream(r.s) }
		calls := map[emulated.Call][]func() error{
			emulated.Allocation: {
				func() error { a, err := r.Alloc(8); return then(err, func() error { return r.Free(a) }) },
				func() error { p, err := r.AllocHost(8); return then(err, func() error { return r.FreeHost(p) }) },
			},
			emulated.Registration: {func() error {
				return then(r.Register(pointer(spare), 8, false), func() error { return r.Unregister(pointer(spare)) })
			}},
			emulated.StreamCreate: {func() error { s, err := r.NewStream(); return then(err, func() error { return r.DestroyStream(s) }) }},
			emulated.EventCall: {
				func() error { e, err := r.NewEvent(); return then(err, func() error { return r.DestroyEvent(e) }) },
				func() error { return r.Record(e, r.s) },
				func() error { _, err := r.Query(e); return err },
				func() error { return r.SyncEvent(e) },
				func() error { return r.StreamWait(r.s, e) },
			},
			emulated.Transfer: {
				func() error { return then(r.try(r.s, up(d, host)), sync) },
				func() error { return then(r.Fill(r.s, driver.Fill{Addr: d, Width: 8, Height: 1}), sync) },
			},
		}
		if r.ctx.Info().Batch {
			b := &driver.Batch{Dst: []uintptr{d}, Src: []uintptr{address(host)}, Size: []uintptr{8}}
			calls[emulated.Transfer] = append(calls[emulated.Transfer], func() error { return then(r.CopyBatch(r.s, b), sync) })
		}
		for class, list := range calls {
			for _, call := range list {
				fired := r.Fired()
				r.Fail(class, 2, false)
				r.ok(call())
				before := r.Counters()
				err := call()
				require.ErrorAs(t, err, new(*driver.Error))
				require.False(t, driver.Sticky(err))
				require.Equal(t, before, r.Counters())
				r.ok(call())

				r.Fail(class, 1, true)
				require.Error(t, call())
				require.Error(t, call())
				r.Fail(class, 0, false)
				r.ok(call())
				require.Equal(t, fired+3, r.Fired())
			}
		}
	})
}
