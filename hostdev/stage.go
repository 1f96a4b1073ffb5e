package hostdev

import (
	"context"
	"math/bits"

	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/internal/driver"
	"github.com/tensormem/tensormem/internal/hostcopy"
	"github.com/tensormem/tensormem/internal/mem"
	"github.com/tensormem/tensormem/internal/plan"
	"github.com/tensormem/tensormem/internal/tensor"
	"github.com/tensormem/tensormem/shape"
)

// The bounds of staging, in bytes. A transfer is cut into about four chunks, so that packing overlaps DMA.
const (
	chunkLeast = 512 << 10
	chunkMost  = 4 << 20
	// A call that finds this many others staging on its device gets the smallest chunks, since each holds one or two throughout.
	crowd = 4
	// A stream's queued uploads hold at most queueStaging. Once a device's hold deviceStaging, each stream is down to one chunk.
	// A stream waits only for its own work, so a stalled one holds up no other.
	queueStaging  = 16 << 20
	deviceStaging = 48 << 20
)

// beginStaging returns the number of elements in a chunk of a device tensor. The caller must call endStaging.
func (d *Device) beginStaging(t *tensor.Value) int {
	size := chunkLeast
	if d.packing.Add(1) <= crowd {
		size = 1 << bits.Len(uint(min(max(t.Size()/4, chunkLeast), chunkMost)-1))
	}
	return size * 8 / t.DType().Bits()
}

func (d *Device) endStaging() { d.packing.Add(-1) }

// upload packs, and perhaps converts, one chunk while the driver sends those before it. p's loops are in dst's order.
func (t *copying) upload(dst, src *tensor.Value, p *plan.Plan) error {
	if err := src.Await(t.ctx, mem.Read, nil); err != nil {
		return err
	}
	limit := t.stream.device.beginStaging(dst)
	defer t.stream.device.endStaging()
	var piece plan.Plan
	if err := src.CheckValues(t.ctx, &plan.Task{Plan: *p, To: dst.DType(), From: src.DType()}); err != nil {
		return err
	}
	for c := p.Chunks(limit); c.Next(&piece); {
		if err := t.uploadChunk(dst, src, &piece); err != nil {
			return err
		}
	}
	return src.Verify()
}

func (t *copying) uploadChunk(dst, src *tensor.Value, piece *plan.Plan) error {
	q := t.stream
	size, _ := dst.DType().Size(piece.Len())
	if err := q.makeRoom(t.ctx, int64(size)); err != nil {
		return err
	}
	var stage scratch
	if err := stage.open(q.device.staging, dtype.U8, size); err != nil {
		return err
	}
	defer stage.close()
	var pack, send plan.Plan
	piece.Split(&pack, &send)
	stage.value().Ref().Bytes()[size-1] = 0 // for the half byte after an odd count of 4-bit elements
	if err := src.Read(t.ctx, stage.value().Ref().Pointer(), &plan.Task{Plan: pack, To: dst.DType(), From: src.DType()}); err != nil {
		return err
	}
	var b plan.Boxes
	q.device.boxes(&b, &send, dst.DType(), true)
	return t.submit(dst, stage.value(), func(o op) error {
		err := o.copy(&route{direction: driver.HostToDevice, dst: dst.Ref(), src: stage.value().Ref()}, &b)
		if o.Staged = int64(size); err == nil {
			q.staged.Add(int64(size))
		}
		return err
	})
}

// makeRoom waits for the stream's oldest work until it may stage size more bytes.
func (s *Stream) makeRoom(ctx context.Context, size int64) error {
	device := s.device.streams
	if device.Staged()+size > deviceStaging {
		mem.Poll()
	}
	for {
		if own := s.queue.Staged(); own == 0 || own+size <= queueStaging && device.Staged()+size <= deviceStaging {
			return nil
		}
		if err := s.queue.Oldest().Wait(ctx); err != nil {
			return err
		}
	}
}

// landing is a chunk on its way to the host.
type landing struct {
	scratch
	unpack plan.Plan
	at     mem.Fence
}

// download unpacks, and perhaps converts, one chunk while the driver fetches the next. p's loops are in src's order.
func (t *copying) download(dst, src *tensor.Value, p *plan.Plan) error {
	c := p.Chunks(t.stream.device.beginStaging(src))
	defer t.stream.device.endStaging()
	check := dst.DType() != src.DType() && hostcopy.CanFail(&plan.Task{To: dst.DType(), From: src.DType()})
	if check && c.Count() > 1 {
		return t.downloadWhole(dst, src)
	}
	var stages [2]landing
	size, _ := src.DType().Size(c.Largest())
	if err := stages[0].open(t.stream.device.staging, dtype.U8, size); err != nil {
		return err
	}
	defer stages[0].close()
	if c.Count() > 1 { // not a loop, whose defer would move the stages to the heap
		if err := stages[1].open(t.stream.device.staging, dtype.U8, size); err != nil {
			return err
		}
		defer stages[1].close()
	}
	var piece plan.Plan
	for k := 0; k <= c.Count(); k++ {
		if c.Next(&piece) {
			if err := t.fetch(&stages[k%2], src, &piece); err != nil {
				return err
			}
		}
		if k == 0 {
			if err := dst.Await(t.ctx, mem.Overwrite, nil); err != nil {
				t.touched = false
				return err
			}
			continue
		}
		if err := t.land(dst, src.DType(), &stages[(k-1)%2], check); err != nil {
			return err
		}
	}
	return nil
}

func (t *copying) fetch(l *landing, src *tensor.Value, piece *plan.Plan) error {
	var receive plan.Plan
	var b plan.Boxes
	piece.Split(&receive, &l.unpack)
	t.stream.device.boxes(&b, &receive, src.DType(), true)
	err := t.submit(l.value(), src, func(o op) error {
		err := o.copy(&route{direction: driver.DeviceToHost, dst: l.value().Ref(), src: src.Ref()}, &b)
		if size, _ := src.DType().Size(piece.Len()); err == nil {
			t.stream.staged.Add(int64(size))
		}
		return err
	})
	l.at = t.last
	return err
}

func (t *copying) land(dst *tensor.Value, from dtype.DType, l *landing, check bool) error {
	if err := l.at.Wait(t.ctx); err != nil {
		return err
	}
	staged := l.value().Ref().Pointer()
	if check {
		if err := hostcopy.Check(staged, &plan.Task{Plan: l.unpack, To: dst.DType(), From: from}); err != nil {
			t.touched = false // this is the only chunk
			return err
		}
	}
	t.touched = true
	return tensor.Move(dst.Ref().Pointer(), dst.DType(), staged, from, &l.unpack)
}

// downloadWhole converts from a pageable temporary, since the last value may refuse a conversion that must then have written nothing.
func (t *copying) downloadWhole(dst, src *tensor.Value) error {
	var whole tensor.Padded
	dense := whole.Valid()
	*dense.Layout() = shape.Dense(src.Layout().Shape())
	pageable := tensor.Unmanaged(make([]byte, src.Size()))
	dense.BindDense(&pageable, src.DType())
	first := copying{ctx: t.ctx, stream: t.stream, direction: driver.DeviceToHost}
	if err := first.move(dense, src); err != nil {
		t.touched = first.touched
		return err
	}
	return tensor.Copy(dst, &whole, &tensor.Options{Convert: true})
}
