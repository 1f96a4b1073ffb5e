package engine

import (
	"fmt"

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

// transfer is one call's copy, which may take several operations. It holds both sides throughout.
type transfer struct {
	queue     *Queue
	direction driver.Direction
	pinned    bool    // the driver can reach the host side
	dstPeer   uintptr // as in route
	srcPeer   uintptr
	touched   bool      // the destination may have changed
	last      mem.Fence // of the latest operation
}

// Transfer queues a copy, and returns the fence after it, or the zero Fence if there was nothing to queue.
func (q *Queue) Transfer(direction driver.Direction, dst *tensor.Value, src *tensor.Padded, convert bool) (mem.Fence, error) {
	t := transfer{queue: q, direction: direction}
	if err := t.open(dst, src, convert); err != nil {
		return mem.Fence{}, err
	}
	err := t.run(dst, src)
	dst.Ref().Drop()
	src.Valid().Ref().Drop()
	return t.last, err
}

// open makes every check that needs no data, and takes the holds if they pass.
func (t *transfer) open(dst *tensor.Value, padded *tensor.Padded, convert bool) error {
	src := padded.Valid()
	if err := t.queue.usable(); err != nil {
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

func (t *transfer) locate(dst, src *tensor.Value) error {
	d := t.queue.device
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

func (t *transfer) locatePeers(dst, src *tensor.Value) error {
	d := t.queue.device
	to, err := d.resident(dst)
	if err != nil {
		return fmt.Errorf("destination: %w", err)
	}
	from, err := d.resident(src)
	if err != nil {
		return fmt.Errorf("source: %w", err)
	}
	here := d.home.Ordinal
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

func (t *transfer) run(dst *tensor.Value, src *tensor.Padded) error {
	if src.IsPadded() {
		return t.runPadded(dst, src)
	}
	err := t.move(dst, src.Valid())
	t.settle(dst, err)
	return err
}

// settle marks dst as damaged or whole, unless the transfer failed before it touched anything.
func (t *transfer) settle(dst *tensor.Value, err error) {
	if err == nil || t.touched {
		dst.Settle(err)
	}
}

func (t *transfer) runPadded(dst *tensor.Value, src *tensor.Padded) (err error) {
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
func (t *transfer) downloadPadded(dst, corner *tensor.Value, src *tensor.Padded) error {
	if err := src.AwaitTail(dst); err != nil { // before the corner is queued, since their spans may overlap
		return err
	}
	if err := t.move(corner, src.Valid()); err != nil {
		return err
	}
	if src.Tail() == tensor.Repeat {
		if err := corner.Await(mem.Overwrite); err != nil {
			return err
		}
	}
	t.touched = true
	return src.MakeTail(dst)
}

// submit is an operation that overwrites dst and reads src, which may be nil, by the driver calls that calls makes.
func (t *transfer) submit(dst, src *tensor.Value, calls func(*op) error) error {
	o, err := t.queue.begin()
	if err != nil {
		return err
	}
	if err = o.use(dst, mem.Overwrite); err == nil && src != nil {
		err = o.use(src, mem.Read)
	}
	if err == nil {
		err = o.order()
	}
	if err == nil {
		t.touched = true
		err = calls(o)
	}
	t.last, err = o.end(err)
	return err
}

// makeTail makes src's tail in dst on the device, from the corner that is queued.
func (t *transfer) makeTail(dst *tensor.Value, src *tensor.Padded) error {
	if dst.Layout().Len() == 0 {
		return nil
	}
	return t.submit(dst, nil, func(o *op) (err error) {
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
func (t *transfer) isLinear(dst, src *tensor.Value) bool {
	return t.pinned && dst.DType() == src.DType() && dst.Layout().Len() > 0 && dst.Layout().IsContiguous() && src.Layout().IsContiguous()
}

// move copies between tensors of one shape.
func (t *transfer) move(dst, src *tensor.Value) error {
	switch {
	case t.isLinear(dst, src):
		return t.submit(dst, src, func(o *op) error { return o.copyRun(t.direction, dst, src, false) })
	case dst.Layout().Len() == 0:
		return nil
	}
	return t.movePlanned(dst, src)
}

// movePlanned finds the cheapest way for any pair of layouts.
func (t *transfer) movePlanned(dst, src *tensor.Value) error {
	var p plan.Plan
	p.Make(dst.Layout(), src.Layout())
	if t.direction == driver.DeviceToDevice {
		return t.between(dst, src, &p)
	}

	var direct plan.Boxes
	if t.pinned && dst.DType() == src.DType() {
		t.queue.device.boxes(&direct, &p, dst.DType(), true)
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
	t.queue.device.boxes(&staged, &out, device.DType(), true)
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

func (t *transfer) direct(dst, src *tensor.Value, b *plan.Boxes) error {
	r := route{direction: t.direction, dst: dst.Ref(), src: src.Ref()}
	return t.submit(dst, src, func(o *op) error { return o.copy(&r, b) })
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
