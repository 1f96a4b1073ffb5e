package transfer

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/hostdev"
	"github.com/tensormem/tensormem/internal/bench/measure"
	"github.com/tensormem/tensormem/pinned"
	"github.com/tensormem/tensormem/shape"
	"github.com/tensormem/tensormem/view"
)

// Bench times transfers on one stream of a device. It is for one goroutine.
type Bench struct {
	Stream *hostdev.Stream

	device       *hostdev.Device
	pinned, host *arena.Arena
}

// Open returns a bench on dev.
func Open(dev *hostdev.Device) (b *Bench, err error) {
	b = &Bench{device: dev}
	if b.Stream, err = dev.NewStream(); err == nil {
		b.pinned, err = pinned.New(dev, arena.Options{})
	}
	if err == nil {
		b.host, err = arena.New(arena.Options{})
	}
	if err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return b, nil
}

// Close gives back what Open took.
func (b *Bench) Close() error { return errors.Join(b.Stream.Close(), b.pinned.Close(), b.host.Close()) }

// Result is a timed transfer.
type Result struct {
	measure.Result
	Peers []measure.Result
	// What one transfer asks of the driver.
	Calls, LinkBytes int64
	Staged           bool
}

// Time makes t's tensors, and times it while it takes turns with the peers. With verify, it then checks every byte of the
// destination's buffer against the same copy on the host, which takes pageable memory for both buffers, and one more.
func (b *Bench) Time(effort measure.Effort, t *Transfer, verify bool, peers ...measure.Case) (r Result, err error) {
	dst, err := b.allocate(t.Dst.Location, &t.Dst)
	if err != nil {
		return r, err
	}
	defer free(dst, &err)
	src, err := b.allocate(t.Src.Location, &t.Src)
	if err != nil {
		return r, err
	}
	defer free(src, &err)
	if err := b.scramble(src); err != nil {
		return r, err
	}

	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	run := b.runner(ctx, t, t.Dst.over(dst), t.source(src))
	if r, err = b.Compare(effort, measure.Case{Name: t.Name, Run: run}, peers...); err != nil || !verify {
		return r, err
	}
	return r, b.verify(t, dst, src)
}

// Compare is Time for any work on the bench's stream.
func (b *Bench) Compare(effort measure.Effort, ours measure.Case, peers ...measure.Case) (Result, error) {
	results, err := effort.Compare(append([]measure.Case{ours}, peers...)...)
	if err != nil {
		return Result{}, err
	}
	before := b.Stream.Stats()
	err = ours.Run(1)
	after := b.Stream.Stats()
	calls := func(s hostdev.StreamStats) int64 { return s.Calls + s.Fills + s.Launches }
	return Result{
		Result: results[0], Peers: results[1:], Calls: calls(after) - calls(before),
		LinkBytes: after.Uploaded + after.Downloaded - before.Uploaded - before.Downloaded, Staged: after.Staged > before.Staged,
	}, err
}

func free(t view.Tensor, err *error) { *err = errors.Join(*err, t.Free()) }

// allocate returns a zeroed buffer for s, as a tensor of one axis.
func (b *Bench) allocate(location view.Location, s *Side) (view.Tensor, error) {
	from := [...]view.Allocator{view.Host: b.host, view.Pinned: b.pinned, view.Device: b.device}[location]
	return view.NewTensor(from, s.DType, s.Buffer)
}

func (s *Side) over(buffer view.Tensor) view.Tensor {
	return view.Must(view.FromBuffer(buffer.Buffer(), s.DType, s.Layout))
}

func (t *Transfer) source(buffer view.Tensor) view.Padded {
	if t.Padded() {
		return view.Must(view.Pad(t.Src.over(buffer), t.Tail, t.Dst.Layout.Shape().Dims()...))
	}
	return t.Src.over(buffer).Padded()
}

// scramble fills a buffer with whole numbers below 256, which every dtype here can hold. Their period is prime, so that no
// misplaced row goes unnoticed.
func (b *Bench) scramble(buffer view.Tensor) (err error) {
	const period = 1_000_003
	noise := make([]byte, min(period, buffer.Len()))
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise) // it never fails
	tile, err := view.UninitTensor(b.host, buffer.DType(), len(noise))
	if err != nil {
		return err
	}
	defer free(tile, &err)
	err = view.Convert(tile, view.Must(view.Of(noise, -1)))
	for at := 0; at < buffer.Len() && err == nil; at += period {
		n := min(period, buffer.Len()-at)
		to, from := view.Must(buffer.Cut(shape.Range(at, at+n))), view.Must(tile.Cut(shape.Range(0, n)))
		if buffer.Location() == view.Device {
			err = hostdev.Upload(b.Stream, to, from)
		} else {
			err = view.Copy(to, from)
		}
	}
	return err
}

// runner returns the transfer as a measure.Case's Run.
func (b *Bench) runner(ctx context.Context, t *Transfer, dst view.Tensor, src view.Padded) func(n int) error {
	blocking, async := hostdev.Upload[view.Tensor, view.Padded], hostdev.UploadAsync[view.Tensor, view.Padded]
	switch {
	case t.OnDevice():
		blocking, async = hostdev.Copy[view.Tensor, view.Padded], hostdev.CopyAsync[view.Tensor, view.Padded]
	case t.Src.Location == view.Device:
		blocking, async = hostdev.Download[view.Tensor, view.Padded], hostdev.DownloadAsync[view.Tensor, view.Padded]
	}
	options := t.options()
	if t.Dst.DType != t.Src.DType || t.Scale != nil {
		options = append(options, hostdev.Convert)
	}
	queue := measure.Repeat(func() error { return async(b.Stream, dst, src, options...) })
	queueAndSync := func(n int) error { return errors.Join(queue(n), b.Stream.Sync(ctx)) }
	switch t.Wait {
	case Queued:
		return queueAndSync
	case Cancellable:
		return measure.Repeat(func() error { return queueAndSync(1) })
	default:
		return measure.Repeat(func() error { return blocking(b.Stream, dst, src, options...) })
	}
}

// fetch returns a pageable copy of a buffer, by the plainest of transfers.
func (b *Bench) fetch(buffer view.Tensor) (view.Tensor, error) {
	if buffer.Location() != view.Device {
		return buffer.Clone(b.host)
	}
	t, err := view.UninitTensor(b.host, buffer.DType(), buffer.Len())
	if err != nil {
		return t, err
	}
	if err := hostdev.Download(b.Stream, t, buffer); err != nil {
		return t, errors.Join(err, t.Free())
	}
	return t, nil
}

func (b *Bench) verify(t *Transfer, dst, src view.Tensor) (err error) {
	got, err := b.fetch(dst)
	if err != nil {
		return err
	}
	defer free(got, &err)
	sent, err := b.fetch(src)
	if err != nil {
		return err
	}
	defer free(sent, &err)
	want, err := b.allocate(view.Host, &t.Dst)
	if err != nil {
		return err
	}
	defer free(want, &err)
	if err := view.Convert(t.Dst.over(want), t.source(sent), t.options()...); err != nil {
		return err
	}
	gotBytes, wantBytes := view.Must(got.ConstBytes()), view.Must(want.ConstBytes())
	if bytes.Equal(gotBytes, wantBytes) {
		return nil
	}
	at := 0
	for gotBytes[at] == wantBytes[at] {
		at++
	}
	return fmt.Errorf("wrong values: byte %d of the destination's buffer is %#02x, not %#02x", at, gotBytes[at], wantBytes[at])
}
