package hostdev

import (
	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/internal/driver"
	"github.com/tensormem/tensormem/internal/mem"
	"github.com/tensormem/tensormem/internal/plan"
	"github.com/tensormem/tensormem/internal/stream"
	"github.com/tensormem/tensormem/internal/tensor"
	"github.com/tensormem/tensormem/shape"
)

// op is an operation that is making its driver calls.
type op struct {
	*stream.Op
	stream *Stream
}

// route is the two buffers of a copy, as the driver is told of them.
type route struct {
	direction        driver.Direction
	dst, src         *mem.Ref
	dstPeer, srcPeer uintptr // the context of a side that is on another device
}

// boxes sets b to the driver calls for a normal plan over elements of dt.
func (d *Device) boxes(b *plan.Boxes, p *plan.Plan, dt dtype.DType, planes bool) {
	limits := plan.Limits{MaxPitch: d.maxPitch, Planes: planes}
	if dt.IsPacked() {
		bytes := *p
		bytes.Halve()
		bytes.Boxes(b, 1, limits)
		return
	}
	p.Boxes(b, dt.Bits()/8, limits)
}

// copy issues the driver calls of b.
func (o op) copy(r *route, b *plan.Boxes) (err error) {
	c := driver.Copy{
		Direction: r.direction,
		Dst:       driver.Side{Pitch: b.Rows.Dst, Plane: b.Planes.Dst, Context: r.dstPeer},
		Src:       driver.Side{Pitch: b.Rows.Src, Plane: b.Planes.Src, Context: r.srcPeer},
		Width:     b.Width, Height: b.Rows.Len, Depth: b.Planes.Len,
	}
	b.Loops.Each(b.Loops.Rank, func(dst, src int) bool {
		c.Dst.Addr, c.Src.Addr = r.dst.Address()+uintptr(dst), r.src.Address()+uintptr(src)
		var calls int
		calls, err = o.Session.Copy(o.stream.queue.Handle(), c)
		if o.stream.calls.Add(int64(calls)); err == nil {
			o.moved(r, &c)
		}
		return err == nil
	})
	return err
}

// copyRun issues the one call between two contiguous tensors, or only accounts for it if a batch has.
func (o op) copyRun(direction driver.Direction, dst, src *tensor.Value, batched bool) error {
	c := driver.Copy{Direction: direction, Width: dst.Size(), Height: 1, Depth: 1}
	c.Dst.Addr, c.Src.Addr = dst.Start(), src.Start()
	if !batched {
		calls, err := o.Session.Copy(o.stream.queue.Handle(), c)
		if o.stream.calls.Add(int64(calls)); err != nil {
			return err
		}
	}
	o.moved(&route{direction: direction, dst: dst.Ref(), src: src.Ref()}, &c)
	return nil
}

// moved accounts for a copy that the driver has taken.
func (o op) moved(r *route, c *driver.Copy) {
	size := int64(c.Width * c.Height * c.Depth)
	switch r.direction {
	case driver.HostToDevice:
		o.stream.uploaded.Add(size)
	case driver.DeviceToHost:
		o.stream.downloaded.Add(size)
	case driver.DeviceToDevice:
		o.stream.copied.Add(size)
	}
}

// spread is a copy between device buffers. No pitch describes a source that stands still along an axis, so one step of that axis
// is copied and then doubled in the destination.
func (o op) spread(r *route, p *plan.Plan, dt dtype.DType) error {
	var b plan.Boxes
	axis := p.Repeats()
	if axis < 0 || r.dstPeer != 0 {
		o.stream.device.boxes(&b, p, dt, true)
		return o.copy(r, &b)
	}
	part := *p
	part.Axes[axis].Len = 1
	part.Normalize()
	if err := o.spread(r, &part, dt); err != nil {
		return err
	}
	within := route{direction: driver.DeviceToDevice, dst: r.dst, src: r.dst}
	for have, want := 1, p.Axes[axis].Len; have < want; have *= 2 {
		part = *p
		for k := range part.Rank {
			part.Axes[k].Src = part.Axes[k].Dst
		}
		part.Axes[axis].Len = min(have, want-have)
		part.Src, part.Dst = p.Dst, p.Dst+have*p.Axes[axis].Dst
		part.Normalize()
		o.stream.device.boxes(&b, &part, dt, true)
		if err := o.copy(&within, &b); err != nil {
			return err
		}
	}
	return nil
}

// fill sets every byte of the elements that a layout, which is not empty, has in a device buffer.
func (o op) fill(r *mem.Ref, l *shape.Layout, dt dtype.DType, value byte) (err error) {
	var p plan.Plan
	var b plan.Boxes
	p.Make(l, l)
	o.stream.device.boxes(&b, &p, dt, false)
	b.Loops.Each(b.Loops.Rank, func(at, _ int) bool {
		f := driver.Fill{Addr: r.Address() + uintptr(at), Pitch: b.Rows.Dst, Width: b.Width, Height: b.Rows.Len, Value: value}
		if err = o.Session.Fill(o.stream.queue.Handle(), f); err == nil {
			o.stream.fills.Add(1)
		}
		return err == nil
	})
	return err
}
