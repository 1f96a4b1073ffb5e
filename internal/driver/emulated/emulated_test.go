package emulated

import (
	"runtime"
	"testing"

	"github.com/tensormem/tensormem/internal/driver"
	"github.com/tensormem/tensormem/internal/osmem"
	"github.com/tensormem/tensormem/internal/race"
	"github.com/stretchr/testify/require"
)

// What the emulated device has in common with CUDA is tested in package driver.

type device struct {
	session
	s    driver.Stream
	e    driver.Event
	addr uintptr
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func open(tb testing.TB) device {
	c := session{Open()}
	tb.Cleanup(func() { require.NoError(tb, c.Close()) })
	return device{c, must(c.NewStream()), must(c.NewEvent()), must(c.Alloc(8))}
}

func (d device) set(value byte) error {
	return d.Fill(d.s, driver.Fill{Addr: d.addr, Width: 8, Height: 1, Value: value})
}

// stall records the event behind work that waits for release.
func (d device) stall(t *testing.T) (release func()) {
	release = d.Hold(d.s)
	require.NoError(t, d.set(1))
	require.NoError(t, d.Record(d.e, d.s))
	return release
}

// awaitWaiter returns once something is blocked on the stream.
func (d device) awaitWaiter() {
	for waiting := false; !waiting; runtime.Gosched() {
		mu.Lock()
		s := streams[d.s]
		waiting = s.wanted <= s.queued
		mu.Unlock()
	}
}

func (d device) pull(from device) error {
	_, err := d.Copy(d.s, driver.Copy{
		Direction: driver.DeviceToDevice, Width: 8, Height: 1, Depth: 1,
		Dst: driver.Side{Addr: d.addr}, Src: driver.Side{Addr: from.addr, Context: from.handle},
	})
	return err
}

func TestKernelsRunInStreamOrder(t *testing.T) {
	d := open(t)
	memory := must(d.Bytes(d.addr, 8))
	require.Equal(t, byte(poisonByte), memory[7])
	var seen []byte
	look := func() { seen = append(seen, must(d.Bytes(d.addr+7, 1))[0]) }
	for value := range byte(3) {
		require.NoError(t, d.set(value))
		require.NoError(t, d.Launch(d.s, look))
	}
	require.NoError(t, d.SyncStream(d.s))
	require.Equal(t, []byte{0, 1, 2}, seen)

	require.Error(t, d.Launch(d.s, nil))
	for _, size := range []int{9, -1} {
		_, err := d.Bytes(d.addr, size)
		require.Error(t, err)
	}
	_, err := open(t).Bytes(d.addr, 8)
	require.ErrorContains(t, err, "another device")
}

func TestStreamsRunUnasked(t *testing.T) {
	d, ran := open(t), make(chan struct{})
	require.NoError(t, d.Launch(d.s, func() { close(ran) }))
	<-ran
}

func TestAHoldStopsWhatHasNotStarted(t *testing.T) {
	d, started, finish := open(t), make(chan struct{}), make(chan struct{})
	require.NoError(t, d.Launch(d.s, func() { close(started); <-finish }))
	require.NoError(t, d.Record(d.e, d.s))
	require.NoError(t, d.set(1))
	<-started
	release := d.Hold(d.s)
	close(finish)
	require.NoError(t, d.SyncEvent(d.e))
	require.Equal(t, []byte{poisonByte}, must(d.Bytes(d.addr, 1)))
	release()
	require.NoError(t, d.SyncStream(d.s))
	require.Equal(t, []byte{1}, must(d.Bytes(d.addr, 1)))
}

func TestAKernelThatEndsItsGoroutineLosesTheDevice(t *testing.T) {
	d := open(t)
	require.NoError(t, d.Launch(d.s, runtime.Goexit))
	require.ErrorIs(t, d.SyncStream(d.s), driver.ErrLost)
}

func TestLossSpreadsOnlyToWorkThatDependsOnIt(t *testing.T) {
	for name, end := range map[string]func(device){
		"lose":  func(d device) { d.Lose() },
		"close": func(d device) { require.NoError(t, d.Close()) },
	} {
		t.Run(name, func(t *testing.T) {
			source, waiter, reader, bystander := open(t), open(t), open(t), open(t)
			source.stall(t)
			require.NoError(t, waiter.StreamWait(waiter.s, source.e))
			require.NoError(t, waiter.Launch(waiter.s, func() { t.Error("ran after work that never finished") }))
			source.awaitWaiter()
			release := reader.Hold(reader.s)
			require.NoError(t, reader.pull(source))

			end(source)
			release()
			require.ErrorIs(t, waiter.SyncStream(waiter.s), driver.ErrLost)
			require.ErrorIs(t, reader.SyncStream(reader.s), driver.ErrLost)
			require.Error(t, bystander.StreamWait(bystander.s, source.e))
			require.Error(t, bystander.pull(source))
			require.NoError(t, bystander.set(1))
			require.NoError(t, bystander.SyncStream(bystander.s))
		})
	}
}

func TestLossEndsAWaitForAnotherDevice(t *testing.T) {
	source, waiter := open(t), open(t)
	release := source.stall(t)
	require.NoError(t, waiter.StreamWait(waiter.s, source.e))
	require.NoError(t, waiter.pull(source))
	source.awaitWaiter()
	waiter.Lose()
	require.NoError(t, waiter.Close())
	release()
	require.NoError(t, source.SyncEvent(source.e))
	require.NoError(t, source.Free(source.addr), "dropped work no longer uses it")
}

func TestCloseLeavesNothing(t *testing.T) {
	for _, lose := range []bool{false, true} {
		mappings := osmem.Count().Mappings
		d := open(t)
		must(d.AllocHost(10))
		require.NoError(t, d.Register(pointerTo(make([]byte, 64<<10)), 100, false))
		require.NoError(t, d.Launch(0, func() {}))
		d.stall(t)
		require.NoError(t, d.DestroyStream(d.s))
		want := Counters{Violations: 1}
		if lose {
			d.Lose()
			want.Violations = 0
		}
		require.NoError(t, d.Close())
		require.Equal(t, want, d.Counters())
		require.Equal(t, mappings, osmem.Count().Mappings)
		require.Zero(t, len(d.running)+len(regions)+len(streams)+len(events))
		_, err := d.Enter()
		require.Error(t, err)
	}
}

func TestCloseWaitsForAnotherDevicesCopy(t *testing.T) {
	const size = 4 << 20
	for range 5 {
		source, reader := open(t), open(t)
		c := driver.Copy{
			Direction: driver.DeviceToDevice, Width: size, Height: 1, Depth: 1,
			Dst: driver.Side{Addr: must(reader.Alloc(size))}, Src: driver.Side{Addr: must(source.Alloc(size)), Context: source.handle},
		}
		must(reader.Copy(reader.s, c))
		mu.Lock()
		memory, s := regions.overlap(c.Src.Addr, 1), streams[reader.s]
		for s.started == 0 {
			mu.Unlock()
			runtime.Gosched()
			mu.Lock()
		}
		mu.Unlock()
		require.NoError(t, source.Close())
		mu.Lock()
		copying := memory.copying
		mu.Unlock()
		require.Zero(t, copying)
		require.NoError(t, reader.Close())
	}
}

func TestTheWholeCapacityCanBeAllocated(t *testing.T) {
	if race.Enabled {
		t.Skip("the detector would map shadow memory for all of it")
	}
	d := open(t)
	addr := must(d.Alloc(Capacity - 8))
	require.Equal(t, []byte{poisonByte}, must(d.Bytes(addr+Capacity-9, 1)))
	_, err := d.Alloc(1)
	require.ErrorIs(t, err, driver.ErrOutOfMemory)
}

func TestADestroyedStreamEndsItsGoroutine(t *testing.T) {
	d := open(t)
	require.NoError(t, d.set(1))
	require.NoError(t, d.DestroyStream(d.s))
	mu.Lock()
	for len(d.running) > 0 {
		settled.Wait()
	}
	mu.Unlock()
	require.Equal(t, []byte{1}, must(d.Bytes(d.addr, 1)))
}

func TestFeatures(t *testing.T) {
	d := open(t)
	d.SetFeatures(false, true)
	require.False(t, d.Info().Register)
	require.ErrorIs(t, d.Register(pointerTo(make([]byte, 8)), 8, false), driver.ErrUnsupported)
	d.SetFeatures(true, false)
	require.False(t, d.Info().Batch)
	require.ErrorIs(t, d.CopyBatch(d.s, &driver.Batch{}), driver.ErrUnsupported)
}

func TestARefusedMappingIsOutOfMemory(t *testing.T) {
	d := open(t)
	osmem.FailMap(1, false)
	_, err := d.Alloc(8)
	require.ErrorIs(t, err, driver.ErrOutOfMemory)
	require.EqualValues(t, 8, d.Counters().DeviceBytes)
}

func BenchmarkQueue(b *testing.B) {
	d := open(b)
	c := driver.Copy{
		Direction: driver.HostToDevice, Width: 8, Height: 1, Depth: 1,
		Dst: driver.Side{Addr: d.addr}, Src: driver.Side{Addr: uintptr(must(d.AllocHost(8)))},
	}
	b.ReportAllocs()
	for n := 1; b.Loop(); n++ {
		must(d.Copy(d.s, c))
		must(0, d.Record(d.e, d.s))
		if n%1000 == 0 {
			must(0, d.SyncEvent(d.e))
		}
	}
}
