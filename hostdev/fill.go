package hostdev

import (
	"cmp"
	"context"

	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/internal/mem"
	"github.com/tensormem/tensormem/internal/tensor"
	"github.com/tensormem/tensormem/view"
)

// ZeroAsync queues the zeroing of a tensor on the stream's device.
func ZeroAsync[D view.Operand](s *Stream, dst D) error {
	to := dst.Tensor()
	return failed("zero", s.zero(inside(&to)))
}

func (s *Stream) zero(dst *tensor.Value) error {
	if err := s.check(); err != nil {
		return err
	}
	if err := cmp.Or(s.queue.Usable(), dst.Check(), dst.CheckDestination()); err != nil {
		return err
	}
	if err := dst.Ref().Hold(); err != nil {
		return err
	}
	defer dst.Ref().Drop()
	if err := s.device.checkLocal(dst); err != nil || dst.Layout().Len() == 0 {
		return err
	}
	_, err := s.fill(dst, 0)
	return err
}

// fill sets every byte of a device tensor that the caller holds.
func (s *Stream) fill(dst *tensor.Value, value byte) (mem.Fence, error) {
	t := copying{ctx: context.Background(), stream: s}
	err := t.submit(dst, nil, func(o op) error { return o.fill(dst.Ref(), dst.Layout(), dst.DType(), value) })
	t.settle(dst, err)
	return t.last, err
}

// fill is the mem.Origin.Fill of device memory.
func (d *Device) fill(r mem.Ref, value byte) error {
	var t tensor.Value
	if err := t.Layout().SetDense(0, r.Size()); err != nil {
		return err
	}
	t.BindDense(&r, dtype.U8)
	last, err := d.filler.fill(&t, value)
	if err != nil {
		return err
	}
	return last.Wait(context.Background())
}
