package main

import (
	"fmt"
	"math/rand/v2"

	"github.com/dustin/go-humanize"

	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/internal/bench/transfer"
	"github.com/tensormem/tensormem/shape"
	"github.com/tensormem/tensormem/view"
)

const (
	kib = 1 << 10
	mib = 1 << 20
)

// The aims, as our speed over the peer's.
var (
	aimPinned    = aim{denseLink, 0.98}
	aimAnyLayout = aim{denseLink, 0.8} // for every upload and download of largeTransfer bytes or more
	aimSwap      = aim{denseLink, 0.7} // for blocks of 4 KiB
	aimOnDevice  = aim{plainTorch, 1}
	aimStaged    = aim{plainTorch, 2}
)

const largeTransfer = 4 * mib

// entry is a transfer of the survey, and its aims.
type entry struct {
	transfer.Transfer
	aims []aim
}

func sized(what string, size int) string { return what + ", " + humanize.IBytes(uint64(size)) }

// survey lists everyday transfers. Their longest axes are divided by shrink, which is 1 except in tests.
type survey struct {
	shrink  int
	entries []entry
}

// add lists a transfer. It gets the aim of its kind, unless one of its own is against the same peer.
func (s *survey) add(t transfer.Transfer, aims ...aim) {
	switch {
	case t.OnDevice():
		aims = append(aims, aimOnDevice)
	case t.Size() >= largeTransfer && (len(aims) == 0 || aims[0].peer != denseLink):
		aims = append(aims, aimAnyLayout)
	}
	s.entries = append(s.entries, entry{t, aims})
}

// into lists a transfer into a dense tensor of the source's shape.
func (s *survey) into(location view.Location, dt dtype.DType, name string, src transfer.Side, aims ...aim) {
	s.add(transfer.Transfer{Name: name, Dst: transfer.Dense(location, dt, src.Layout.Shape().Dims()...), Src: src}, aims...)
}

func onDevice(dt dtype.DType, dims ...int) transfer.Side {
	return transfer.Dense(view.Device, dt, dims...)
}
func pinned(dt dtype.DType, dims ...int) transfer.Side {
	return transfer.Dense(view.Pinned, dt, dims...)
}
func pageable(dt dtype.DType, dims ...int) transfer.Side {
	return transfer.Dense(view.Host, dt, dims...)
}

// n scales the length of an axis.
func (s *survey) n(full int) int { return max(full/s.shrink, 2) }

func everydayTransfers(shrink int) []entry {
	s := survey{shrink: shrink}
	s.dense()
	s.withinTheDevice()
	s.strided()
	s.converting()
	s.padded()
	s.swaps()
	return s.entries
}

func (s *survey) dense() {
	const f32 = dtype.F32
	for _, size := range []int{4 * kib, 64 * kib, mib, 4 * mib, 64 * mib} {
		n := s.n(size / 4)
		var link, staged []aim
		if size >= largeTransfer {
			link, staged = []aim{aimPinned}, []aim{aimStaged}
		}
		s.into(view.Device, f32, sized("up: pinned", size), pinned(f32, n), link...)
		s.into(view.Device, f32, sized("up: pageable", size), pageable(f32, n), staged...)
		s.into(view.Pinned, f32, sized("down: pinned", size), onDevice(f32, n), link...)
		s.into(view.Host, f32, sized("down: pageable", size), onDevice(f32, n))
	}
	waited := func(how string, wait transfer.Wait, size int, aims ...aim) {
		n := s.n(size / 4)
		s.add(transfer.Transfer{Name: sized("up: pinned, "+how, size), Dst: onDevice(f32, n), Src: pinned(f32, n), Wait: wait}, aims...)
	}
	for _, size := range []int{4 * kib, 4 * mib, 16 * mib} {
		waited("cancellable wait", transfer.Cancellable, size)
	}
	waited("queued", transfer.Queued, 4*mib, aimPinned)
}

func (s *survey) withinTheDevice() {
	const f16, f32 = dtype.F16, dtype.F32
	side, long := s.n(4096), s.n(4*mib)
	s.into(view.Device, f32, "device: transpose", onDevice(f32, side, side).Permute(1, 0))
	s.into(view.Device, f16, "device: channels last", onDevice(f16, s.n(32), s.n(64), 56, 56).Permute(0, 2, 3, 1))
	s.into(view.Device, f16, "device: heads first", onDevice(f16, 8, s.n(512), s.n(32), 128).Permute(0, 2, 1, 3))
	s.into(view.Device, f32, "device: every other element", onDevice(f32, 2*long).Step(2))
	s.into(view.Device, f32, "device: reversed", onDevice(f32, long).Step(-1))
	s.into(view.Device, f32, "device: broadcast column", onDevice(f32, side, 1).Broadcast(side, 1024))
}

func (s *survey) strided() {
	const f16, f32 = dtype.F16, dtype.F32
	all, side, rows := shape.All(), s.n(4096), s.n(256*kib)
	s.into(view.Device, f32, "up: transposed, pinned", pinned(f32, side, side).Permute(1, 0))
	s.into(view.Device, f32, "up: transposed, pageable", pageable(f32, side, side).Permute(1, 0), aimStaged)
	s.add(transfer.Transfer{Name: "up: into 4 of 16 columns", Dst: onDevice(f32, rows, 16).Cut(all, shape.Range(0, 4)), Src: pinned(f32, rows, 4)})
	s.into(view.Device, dtype.I64, "up: 100 of 1000 columns", pinned(dtype.I64, side, 1000).Cut(all, shape.Range(0, 100)))
	s.into(view.Device, f32, "up: broadcast row", pinned(f32, 1, side).Broadcast(side, side))
	s.into(view.Pinned, f32, "down: transposed", onDevice(f32, side, side).Permute(1, 0))
	s.into(view.Pinned, f32, "down: one column of 4", onDevice(f32, s.n(mib), 4).Cut(all, shape.Index(1)))
	s.into(view.Pinned, f16, "down: last token's logits", onDevice(f16, 64, 16, s.n(32000)).Cut(all, shape.Index(15)))
	s.into(view.Pinned, dtype.U8, "down: one channel of 8 frames", onDevice(dtype.U8, 8, s.n(1080), s.n(1920), 3).Cut(shape.Ellipsis(), shape.Index(0)))
}

func (s *survey) converting() {
	const f16, f32 = dtype.F16, dtype.F32
	n := s.n(16 * mib)
	s.into(view.Device, f16, "up: float32 as float16", pinned(f32, n))
	s.into(view.Device, f32, "up: bfloat16 as float32", pinned(dtype.BF16, n))
	s.into(view.Pinned, f32, "down: float16 as float32", onDevice(f16, n))
	s.into(view.Pinned, f16, "down: float32 as float16", onDevice(f32, n))
	images, side := s.n(64), s.n(224)
	pixels := pinned(dtype.U8, images, side, side, 3).Permute(0, 3, 1, 2)
	s.into(view.Device, f32, "up: pixels to float32 planes", pixels)
	s.add(transfer.Transfer{
		Name: "up: pixels to normalised planes", Dst: onDevice(f32, images, 3, side, side), Src: pixels,
		Scale: []float32{0.0171, 0.0175, 0.0174}, Offset: []float32{-2.118, -2.036, -1.804},
	})
}

func (s *survey) padded() {
	batch, ids := onDevice(dtype.I64, 64, 512), pinned(dtype.I64, 37, 300)
	s.add(transfer.Transfer{Name: "up: padded with zeros", Dst: batch, Src: ids, Tail: view.PadZero})
	s.add(transfer.Transfer{Name: "up: padded by repeating", Dst: batch, Src: ids, Tail: view.PadRepeat})
}

// swaps moves a random quarter of a pool's blocks to random places in another.
func (s *survey) swaps() {
	blocks, random := s.n(2048), rand.New(rand.NewPCG(1, 2))
	for _, size := range []int{512, 4 * kib, 32 * kib} {
		pool, cache := pinned(dtype.U8, 4*blocks, size), onDevice(dtype.U8, 4*blocks, size)
		to, from := random.Perm(4 * blocks)[:blocks], random.Perm(4 * blocks)[:blocks]
		name := fmt.Sprintf("swap %d blocks of %s", blocks, humanize.IBytes(uint64(size)))
		in := transfer.Transfer{Name: "up: " + name, Dst: cache, Src: pool, To: to, From: from}
		if size != 4*kib {
			s.add(in)
			continue
		}
		s.add(in, aimSwap)
		s.add(transfer.Transfer{Name: "down: " + name, Dst: pool, Src: cache, To: from, From: to}, aimSwap)
	}
}
