package hostdev

import (
	"errors"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/internal/driver"
	"github.com/tensormem/tensormem/internal/mem"
	"github.com/tensormem/tensormem/internal/plan"
	"github.com/tensormem/tensormem/internal/tensor"
)

// between copies between device tensors.
func (t *copying) between(dst, src *tensor.Value, p *plan.Plan) error {
	if tensor.Overlap(dst, src) {
		return t.detour(dst, src, p)
	}
	var err error
	switch backwards, still := p.Unpitched(); {
	case t.dstPeer != 0 && still > manyCalls: // the doubling would be another device's work
		err = t.through(dst, src)
	case backwards > manyCalls && dst.Size()/still/backwards < worthCall:
		err = t.detour(dst, src, p)
	default:
		return t.straight(dst, src, p)
	}
	if !t.touched && errors.Is(err, arena.ErrNoMemory) { // the temporary would only have saved calls
		return t.straight(dst, src, p)
	}
	return err
}

func (t *copying) straight(dst, src *tensor.Value, p *plan.Plan) error {
	r := route{driver.DeviceToDevice, dst.Ref(), src.Ref(), t.dstPeer, t.srcPeer}
	return t.submit(dst, src, func(o op) error { return o.spread(&r, p, dst.DType()) })
}

// detour is one operation that follows a plan.Detour, with the temporary on the stream's device.
func (t *copying) detour(dst, src *tensor.Value, p *plan.Plan) error {
	var way plan.Detour
	way.Make(p)
	var room scratch
	if err := room.open(t.stream.device.memory, dst.DType(), way.Room()); err != nil {
		return err
	}
	defer room.close()
	here := room.value().Ref()
	var uses [3]mem.Access
	dst.Access(&uses[0], mem.Overwrite, nil)
	src.Access(&uses[1], mem.Read, nil)
	room.value().Access(&uses[2], mem.Overwrite, nil)
	return t.submitUses(uses[:], func(o op) error {
		var err error
		{
			err = o.spread(&route{direction: driver.DeviceToDevice, dst: here, src: src.Ref(), srcPeer: t.srcPeer}, &way.In, dst.DType())
		}
		var pass plan.Plan
		for k := 0; k < way.Passes() && err == nil; k++ {
			way.Pass(k, &pass)
			err = o.spread(&route{direction: driver.DeviceToDevice, dst: here, src: here}, &pass, dst.DType())
		}
		if err != nil {
			return err
		}
		return o.spread(&route{direction: driver.DeviceToDevice, dst: dst.Ref(), src: here, dstPeer: t.dstPeer}, &way.Out, dst.DType())
	})
}

// through copies a tensor on the stream's device by way of a dense one there, in which its repeats have been spread out.
func (t *copying) through(dst, src *tensor.Value) error {
	var dense scratch
	if err := dense.open(t.stream.device.memory, src.DType(), src.Layout().Shape().Dims()...); err != nil {
		return err
	}
	defer dense.close()
	first := copying{ctx: t.ctx, stream: t.stream, direction: driver.DeviceToDevice}
	if err := first.move(dense.value(), src); err != nil {
		return err
	}
	return t.move(dst, dense.value())
}
