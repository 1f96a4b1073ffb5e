package cu_test

import (
	"errors"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/cu"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/hostdev"
	"github.com/tensormem/tensormem/internal/driver"
	"github.com/tensormem/tensormem/internal/testing/standin"
	tmcu "github.com/tensormem/tensormem/interop/cu"
	"github.com/tensormem/tensormem/pinned"
	"github.com/tensormem/tensormem/shape"
	"github.com/tensormem/tensormem/view"
)

// strict fails the test if it breaks the driver's contract or leaks.
func strict(t *testing.T) *standin.Controls {
	controls, err := standin.Linked()
	require.NoError(t, err, "`make interop-cu` runs these tests against the stand-in driver")
	before := controls.Counters()
	t.Cleanup(func() {
		after := controls.Counters()
		require.Equal(t, before.Violations, after.Violations)
		require.Equal(t, before.DeviceBytes, after.DeviceBytes)
		require.Zero(t, controls.Retains())
	})
	return controls
}

func open(t *testing.T) (*hostdev.Device, *hostdev.Stream, *arena.Arena) {
	dev := view.Must(hostdev.Open(0))
	t.Cleanup(func() { require.NoError(t, dev.Close()) })
	return dev, view.Must(dev.NewStream()), view.Must(pinned.New(dev, arena.Options{}))
}

func filled(a view.Allocator, value uint8, n int) view.View[uint8] {
	v := view.Must(view.Uninit[uint8](a, n))
	if err := v.Fill(value); err != nil {
		panic(err)
	}
	return v
}

func download[S view.Source](t *testing.T, s *hostdev.Stream, src S) []uint8 {
	got := make([]uint8, src.Padded().Shape().Len())
	require.NoError(t, hostdev.Download(s, view.Must(view.Of(got, -1)), src))
	return got
}

func TestAdoptsContextStreamAndMemory(t *testing.T) {
	strict(t)
	runtime.LockOSThread() // cu leaves the new context current here
	defer runtime.UnlockOSThread()
	ctx := cu.NewContext(view.Must(cu.GetDevice(1)), cu.SchedAuto)
	theirs := view.Must(ctx.MakeStream(cu.NonBlocking))
	ptr := view.Must(ctx.MemAlloc(8))

	dev := view.Must(tmcu.Borrow(ctx.CUContext))
	require.Equal(t, 1, dev.Info().Ordinal)
	require.Equal(t, ctx.CUContext, view.Must(tmcu.Context(dev)))
	s := view.Must(tmcu.BorrowStream(dev, theirs))
	require.Equal(t, theirs, view.Must(tmcu.Stream(s)))
	x, released, err := tmcu.Wrap(dev, ptr+2, dtype.U8, 6)
	require.NoError(t, err)

	require.NoError(t, hostdev.UploadAsync(s, x, filled(view.Must(pinned.New(dev, arena.Options{})), 1, 6)))
	require.NoError(t, ctx.Do(func() error { return cu.MemsetD8Async(ptr+4, 9, 2, theirs) }))
	require.Equal(t, []uint8{1, 1, 9, 9, 1, 1}, download(t, s, x))

	require.NoError(t, x.Free())
	<-released
	require.NoError(t, dev.Close())
	require.NoError(t, ctx.Do(func() error { return errors.Join(cu.MemFree(ptr), theirs.Destroy()) }), "they are still cu's")
	require.NoError(t, ctx.Close())
}

func TestWrappedMemoryIsReleasedAfterItsTransfers(t *testing.T) {
	controls := strict(t)
	dev, s, pin := open(t)
	var ptr cu.DevicePtr
	require.NoError(t, tmcu.Do(dev, func() (err error) { ptr, err = cu.MemAlloc(8); return err }))
	_, _, err := tmcu.Wrap(dev, ptr+2, dtype.U8, 7)
	require.ErrorIs(t, err, view.ErrTooSmall)
	_, _, err = tmcu.Wrap(dev, ptr+8, dtype.U8, 1)
	require.ErrorIs(t, err, view.ErrLocation)

	x, released, err := tmcu.Wrap(dev, ptr, dtype.U8, 8)
	require.NoError(t, err)
	resume := controls.Hold(driver.Stream(s.Handle()))
	defer resume()
	require.NoError(t, hostdev.UploadAsync(s, x, filled(pin, 1, 8)))
	require.NoError(t, x.Free())
	select {
	case <-released:
		t.Fatal("released during a transfer")
	default:
	}
	resume()
	<-released
	require.NoError(t, tmcu.Do(dev, func() error { return cu.MemFree(ptr) }))
}

// The stand-in runs queued work only when something waits for it, so a missing wait gives wrong bytes.
func TestRunIsOrderedAndKeepsMemory(t *testing.T) {
	controls := strict(t)
	dev, up, pin := open(t)
	work, down := view.Must(dev.NewStream()), view.Must(dev.NewStream())
	x, y := view.Must(view.New[uint8](dev, 4)), view.Must(view.New[uint8](dev, 4))
	resume := controls.Hold(driver.Stream(work.Handle()))
	defer resume()

	require.NoError(t, hostdev.UploadAsync(up, x, filled(pin, 5, 4)))
	part := view.Must(y.Slice(0, 1, 3))
	require.NoError(t, tmcu.Run(work, []view.Tensor{x.Tensor()}, []view.Tensor{part.Tensor()}, func(l tmcu.Launch) error {
		return cu.MemcpyDtoDAsync(l.Writes[0], l.Reads[0], 2, l.Stream)
	}))
	require.NoError(t, controls.Finish(driver.Stream(up.Handle())))
	require.NoError(t, x.Free())
	require.Positive(t, dev.Stats().Waiting)
	resume()
	require.Equal(t, []uint8{0, 5, 5, 0}, download(t, down, y))

	own := errors.New("own")
	require.Equal(t, own, tmcu.Run(work, nil, nil, func(tmcu.Launch) error { return own }))
}

func TestLendsDeviceAndPinnedMemory(t *testing.T) {
	strict(t)
	dev, s, pin := open(t)
	x, host := view.Must(view.New[uint8](dev, 4)), filled(pin, 0, 4)
	require.NoError(t, hostdev.UploadAsync(s, x, filled(pin, 5, 4)))
	ptr, releaseDevice, err := tmcu.DevicePtr(dev, view.Must(x.Slice(0, 2, 4)).Tensor())
	require.NoError(t, err)
	p, releaseHost, err := tmcu.PinnedPointer(host.Tensor())
	require.NoError(t, err)

	require.NoError(t, x.Free())
	view.Must(view.New[uint8](dev, 4)) // would zero the same bytes, were they not held
	other := view.Must(tmcu.Stream(view.Must(dev.NewStream())))
	require.NoError(t, tmcu.Do(dev, func() error { return errors.Join(cu.MemcpyDtoHAsync(p, ptr, 2, other), other.Synchronize()) }))
	require.Equal(t, []uint8{5, 5, 0, 0}, view.Must(host.ConstData()))

	require.NoError(t, host.Free())
	require.Positive(t, pin.Stats().Waiting)
	releaseDevice()
	releaseHost()
	require.Zero(t, dev.Stats().Waiting+pin.Stats().Waiting)

	ptr, releaseDevice, err = tmcu.DevicePtr(dev, view.Must(view.NewTensor(dev, dtype.F32, 0)))
	require.NoError(t, err)
	require.Zero(t, ptr)
	releaseDevice()
}

func TestDoRestoresTheThread(t *testing.T) {
	controls := strict(t)
	dev, _, _ := open(t)
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	before, _ := controls.Thread()
	require.PanicsWithValue(t, dev.Context(), func() {
		_ = tmcu.Do(dev, func() error {
			inside, _ := controls.Thread()
			panic(inside)
		})
	})
	after, _ := controls.Thread()
	require.Equal(t, before, after)
}

func TestRefusals(t *testing.T) {
	strict(t)
	dev, s, pin := open(t)
	emulated := view.Must(hostdev.OpenEmulated())
	defer emulated.Close()
	never := func(tmcu.Launch) error { panic("launched") }
	lendDevice := func(x view.Tensor) error { _, _, err := tmcu.DevicePtr(dev, x); return err }
	x, pageable := view.Must(view.NewTensor(dev, dtype.U8, 4)), view.Must(view.Of([]uint8{1}, 1)).Tensor()

	require.ErrorIs(t, lendDevice(filled(pin, 0, 1).Tensor()), view.ErrLocation)
	require.ErrorIs(t, lendDevice(view.Must(view.NewTensor(emulated, dtype.U8, 4))), view.ErrLocation)
	require.ErrorIs(t, lendDevice(view.Must(x.Step(0, 2))), shape.ErrNeedsCopy)
	_, _, err := tmcu.PinnedPointer(pageable)
	require.ErrorContains(t, err, "in host memory, not pinned")
	require.ErrorIs(t, tmcu.Run(s, []view.Tensor{pageable}, nil, never), view.ErrLocation)
	require.ErrorIs(t, tmcu.Run(s, nil, []view.Tensor{x.ReadOnly()}, never), view.ErrReadOnly)
	require.NoError(t, x.Free())
	require.ErrorIs(t, lendDevice(x), view.ErrFreed)
	require.Zero(t, dev.Stats().Waiting, "a refusal keeps no hold")

	require.ErrorContains(t, tmcu.Run(view.Must(emulated.NewStream()), nil, nil, never), "emulated")
	idle := func() error { return nil }
	require.ErrorContains(t, tmcu.Do(emulated, idle), "emulated")
	_, err = tmcu.BorrowStream(emulated, cu.NoStream)
	require.ErrorContains(t, err, "emulated")
	require.ErrorIs(t, tmcu.Do(nil, idle), view.ErrInvalid)
	require.ErrorIs(t, tmcu.Do(dev, nil), view.ErrInvalid)
	require.ErrorIs(t, tmcu.Run(nil, nil, nil, never), view.ErrInvalid)
	_, err = tmcu.Borrow(cu.CUContext{})
	require.Error(t, err)

	require.NoError(t, dev.Close())
	require.ErrorIs(t, tmcu.Do(dev, idle), arena.ErrClosed)
	_, err = tmcu.Stream(s)
	require.ErrorIs(t, err, arena.ErrClosed)
}
