package hostdev

import (
	"context"
	"fmt"
	"github.com/tensormem/tensormem/internal/stream"

	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/internal/driver"
	"github.com/tensormem/tensormem/internal/mem"
	"github.com/tensormem/tensormem/internal/plan"
	"github.com/tensormem/tensormem/internal/tensor"
	"github.com/tensormem/tensormem/shape"
	"github.com/tensormem/tensormem/view"
)

// When pinned memory is packed on the CPU although the copy engine could take it as it is.
const (
	narrowRow = 128       // bytes; the engine spends about 2.5 ns on a row, however short
	manyRows  = 1024      // which is then as much as a driver call costs
	worthCall = 256 << 10 // bytes that take longer to pack than a call takes to make
	manyCalls = 64        // beyond which a repeating or reversed source goes by way of a temporary on the device
)

// copying is one call's copy, which may take several operations. It holds both sides throughout.
type copying struct {
	ctx       context.Context
	stream    *Stream
	direction driver.Direction
	pinned    bool    // the driver can reach the host side
	dstPeer   uintptr // as in route
	srcPeer   uintptr
	touched   bool      // the destination may have changed
	last      mem.Fence // of the latest operation
}

// open makes every check that needs no data, and takes the holds if they pass.
func (t *copying) open(dst *tensor.Value, padded *tensor.Padded, convert bool) error {
	src := padded.Valid()
	if err := t.stream.queue.Usable(); err != nil {
		return err
	}
	if err := tensor.CheckCopy(dst, padded, convert); err != nil {
		return err
	}
	if err := dst.Ref().Hold(); err != nil {
		return err
	}
	err := src.Ref().Hold()
	if err == nil {
		if err = t.locate(dst, src); err != nil {
			src.Ref().Drop()
		}
	}
	if err != nil {
		dst.Ref().Drop()
	}
	return err
}

func (t *copying) locate(dst, src *tensor.Value) error {
	d := t.stream.device
	device, host, deviceSide, hostSide := dst, src, "destination", "source"
	switch t.direction {
	case driver.DeviceToDevice:
		return t.locatePeers(dst, src)
	case driver.DeviceToHost:
		device, host, deviceSide, hostSide = host, device, hostSide, deviceSide
	case driver.HostToDevice:
	}
	if err := d.checkLocal(device); err != nil {
		return fmt.Errorf("%s: %w", deviceSide, err)
	}
	if host.Ref().Location() == mem.Device {
		return fmt.Errorf("%s: %s is on a device, not on the host: %w", hostSide, host.Describe(), tensor.ErrLocation)
	}
	home, err := d.locate(host)
	t.pinned = home != nil
	return err
}

func (t *copying) locatePeers(dst, src *tensor.Value) error {
	d := t.stream.device
	to, err := d.resident(dst)
	if err != nil {
		return fmt.Errorf("destination: %w", err)
	}
	from, err := d.resident(src)
	if err != nil {
		return fmt.Errorf("source: %w", err)
	}
	here := d.id.Ordinal
	if to.Ordinal != here && from.Ordinal != here {
		return fmt.Errorf("the destination is on device %d, the source on device %d, and the stream on device %d: %w",
			to.Ordinal, from.Ordinal, here, tensor.ErrLocation)
	}
	if to.Ordinal != here {
		t.dstPeer = to.Context
	}
	if from.Ordinal != here {
		t.srcPeer = from.Context
	}
	return nil
}

func (t *copying) run(dst *tensor.Value, src *tensor.Padded) error {
	if src.IsPadded() {
		return t.runPadded(dst, src)
	}
	err := t.move(dst, src.Valid())
	t.settle(dst, err)
	return err
}

// settle marks dst as damaged or whole, unless the transfer failed before it touched anything.
func (t *copying) settle(dst *tensor.Value, err error) {
	if err == nil || t.touched {
		dst.Settle(err, nil)
	}
}

func (t *copying) runPadded(dst *tensor.Value, src *tensor.Padded) (err error) {
	if t.dstPeer != 0 && src.Tail() != tensor.Leave {
		return fmt.Errorf("a tail is made at the destination, so the stream must be of that device: %w", tensor.ErrLocation)
	}
	var room tensor.Value
	corner := src.Corner(dst, &room)
	switch {
	case src.Tail() == tensor.Leave:
		err = t.move(corner, src.Valid())
	case t.direction != driver.DeviceToHost:
		if err = t.move(corner, src.Valid()); err == nil {
			err = t.makeTail(dst, src)
		}
	default:
		err = t.downloadPadded(dst, corner, src)
	}
	t.settle(src.Written(dst, corner), err)
	return err
}

// downloadPadded has the CPU make the tail, last, so that a refusal changes nothing. Zeros need nothing from the device, so they
// are made while the corner is on its way.
func (t *copying) downloadPadded(dst, corner *tensor.Value, src *tensor.Padded) error {
	if err := src.AwaitTail(t.ctx, dst); err != nil { // before the corner is queued, since their spans may overlap
		return err
	}
	if err := t.move(corner, src.Valid()); err != nil {
		return err
	}
	if src.Tail() == tensor.Repeat {
		if err := corner.Await(t.ctx, mem.Overwrite, nil); err != nil {
			return err
		}
	}
	t.touched = true
	return src.MakeTail(dst)
}

// submit is an operation that overwrites dst and reads src, which may be nil, by the driver calls that calls makes.
func (t *copying) submit(dst, src *tensor.Value, calls func(op) error) error {
	var uses [2]mem.Access
	dst.Access(&uses[0], mem.Overwrite, nil)
	if src != nil {
		src.Access(&uses[1], mem.Read, nil)
	}
	return t.submitUses(uses[:], calls)
}

func (t *copying) submitUses(uses []mem.Access, calls func(op) error) (err error) {
	t.last, err = t.stream.queue.Submit(t.ctx, uses, func(o *stream.Op) error { return calls(op{o, t.stream}) })
	t.touched = t.touched || t.last.Timeline != nil
	return err
}

// makeTail makes src's tail in dst on the device, from the corner that is queued.
func (t *copying) makeTail(dst *tensor.Value, src *tensor.Padded) error {
	if dst.Layout().Len() == 0 {
		return nil
	}
	return t.submit(dst, nil, func(o op) (err error) {
		var box, edge shape.Layout
		var p plan.Plan
		for axis := dst.Layout().Rank() - 1; axis >= 0 && err == nil; axis-- {
			switch {
			case !src.TailPart(dst, axis, &box, &edge):
			case src.Tail() == tensor.Zero:
				err = o.fill(dst.Ref(), &box, dst.DType(), 0)
			default:
				p.Make(&box, &edge)
				err = o.spread(&route{direction: driver.DeviceToDevice, dst: dst.Ref(), src: dst.Ref()}, &p, dst.DType())
			}
		}
		return err
	})
}

// isLinear reports whether a copy is the usual one, which needs no plan: a single run to or from pinned memory.
func (t *copying) isLinear(dst, src *tensor.Value) bool {
	return t.pinned && dst.DType() == src.DType() && dst.Layout().Len() > 0 && dst.Layout().IsContiguous() && src.Layout().IsContiguous()
}

// move copies between tensors of one shape.
func (t *copying) move(dst, src *tensor.Value) error {
	switch {
	case t.isLinear(dst, src):
		return t.submit(dst, src, func(o op) error { return o.copyRun(t.direction, dst, src, false) })
	case dst.Layout().Len() == 0:
		return nil
	}
	return t.movePlanned(dst, src)
}

// movePlanned finds the cheapest way for any pair of layouts.
func (t *copying) movePlanned(dst, src *tensor.Value) error {
	var p plan.Plan
	p.Make(dst.Layout(), src.Layout())
	if t.direction == driver.DeviceToDevice {
		return t.between(dst, src, &p)
	}

	var direct plan.Boxes
	if t.pinned && dst.DType() == src.DType() {
		t.stream.device.boxes(&direct, &p, dst.DType(), true)
		if direct.Loops.Rank == 0 && direct.Rows.Len*direct.Planes.Len <= manyRows {
			return t.direct(dst, src, &direct)
		}
	}
	device := dst
	if t.direction == driver.DeviceToHost {
		device = src
		p.OrderBySource()
	}
	var in, out plan.Plan
	var staged plan.Boxes
	p.Split(&in, &out)
	if t.direction == driver.DeviceToHost {
		out = in
	}
	t.stream.device.boxes(&staged, &out, device.DType(), true)
	switch {
	case t.direction == driver.DeviceToHost && staged.Calls() > manyCalls && p.Repeats() >= 0:
		return t.through(dst, src)
	case direct.Width > 0 && !worthPacking(&direct, &staged):
		return t.direct(dst, src, &direct)
	case t.direction == driver.DeviceToHost:
		return t.download(dst, src, &p)
	}
	return t.upload(dst, src, &p)
}

// worthPacking compares the driver calls for pinned memory as it is with those for it packed.
func worthPacking(direct, staged *plan.Boxes) bool {
	rows := direct.Rows.Len * direct.Planes.Len
	if direct.Width < narrowRow && direct.Width < staged.Width && rows*direct.Calls() > manyRows {
		return true
	}
	return direct.Calls() > staged.Calls() && direct.Width*rows < worthCall
}

func (t *copying) direct(dst, src *tensor.Value, b *plan.Boxes) error {
	r := route{direction: t.direction, dst: dst.Ref(), src: src.Ref()}
	return t.submit(dst, src, func(o op) error { return o.copy(&r, b) })
}

// scratch is a temporary tensor. It is held, since closing the device on another goroutine would free it.
type scratch struct{ tensor view.Tensor }

func (s *scratch) value() *tensor.Value { return (*tensor.Value)(&s.tensor) }

func (s *scratch) open(a view.Allocator, dt dtype.DType, dims ...int) (err error) {
	if s.tensor, err = view.UninitTensor(a, dt, dims...); err != nil {
		return err
	}
	return s.value().Ref().Hold()
}

// close lets the memory be reused once the operations that use it have finished.
func (s *scratch) close() {
	s.value().Ref().Drop()
	_ = s.value().Ref().Free() // it fails only if the device was closed meanwhile
}
