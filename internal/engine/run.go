package engine

import (
	"cmp"
	"fmt"
	"sync"

	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/internal/mem"
	"github.com/tensormem/tensormem/internal/tensor"
	"github.com/tensormem/tensormem/view"
)

// Launch is hostdev.Launch.
type Launch struct {
	Context, Stream uintptr
	Reads, Writes   []uintptr
}

// Run is an operation whose driver calls are the caller's.
func (q *Queue) Run(reads, writes []view.Tensor, launch func(Launch) error) (err error) {
	held := holdsPool.Get().(*holds)
	defer held.drop()
	for k := range reads {
		if err := held.add(q.device, (*tensor.Value)(&reads[k])); err != nil {
			return fmt.Errorf("reads[%d]: %w", k, err)
		}
	}
	for k := range writes {
		t := (*tensor.Value)(&writes[k])
		if err := cmp.Or(held.add(q.device, t), t.CheckWritable()); err != nil {
			return fmt.Errorf("writes[%d]: %w", k, err)
		}
	}

	q.Expose()
	o, err := q.begin()
	if err != nil {
		return err
	}
	defer func() { // also after a panic, which may follow a launch
		_, failed := o.end(nil) // the caller's error may be about any device
		err = cmp.Or(err, failed)
	}()
	for mode, tensors := range [...][]view.Tensor{mem.Read: reads, mem.Write: writes} {
		for k := range tensors {
			if err := o.use((*tensor.Value)(&tensors[k]), mem.Mode(mode)); err != nil {
				return err
			}
		}
	}
	if err := o.order(); err != nil {
		return err
	}
	n := len(reads)
	return launch(Launch{q.device.home.Context, uintptr(q.handle), held.starts[:n:n], held.starts[n:]})
}

// holds is the device tensors of a Run, apart from the caller's slices, which its function may change.
type holds struct {
	refs   []mem.Ref
	starts []uintptr
}

var holdsPool = sync.Pool{New: func() any { return new(holds) }}

func (h *holds) add(d *Device, t *tensor.Value) error {
	if err := t.Check(); err != nil {
		return err
	}
	if err := t.Ref().Hold(); err != nil {
		return err
	}
	h.refs, h.starts = append(h.refs, *t.Ref()), append(h.starts, t.Start())
	return d.checkLocal(t)
}

func (h *holds) drop() {
	for k := range h.refs {
		h.refs[k].Drop()
	}
	clear(h.refs)
	h.refs, h.starts = h.refs[:0], h.starts[:0]
	holdsPool.Put(h)
}

// Zero queues the zeroing of a device tensor.
func (q *Queue) Zero(dst *tensor.Value) error {
	if err := cmp.Or(q.usable(), dst.Check(), dst.CheckDestination()); err != nil {
		return err
	}
	if err := dst.Ref().Hold(); err != nil {
		return err
	}
	defer dst.Ref().Drop()
	if err := q.device.checkLocal(dst); err != nil || dst.Layout().Len() == 0 {
		return err
	}
	_, err := q.fill(dst, 0)
	return err
}

// fill sets every byte of a device tensor that the caller holds.
func (q *Queue) fill(dst *tensor.Value, value byte) (mem.Fence, error) {
	t := transfer{queue: q}
	err := t.submit(dst, nil, func(o *op) error { return o.fill(dst.Ref(), dst.Layout(), dst.DType(), value) })
	t.settle(dst, err)
	return t.last, err
}

// fill is the mem.Origin.Fill of device memory. It has a stream of its own, so that it waits for no other work.
func (d *Device) fill(r mem.Ref, value byte) error {
	var t tensor.Value
	if err := t.Layout().SetDense(0, r.Size()); err != nil {
		return err
	}
	t.BindDense(&r, dtype.U8)
	last, err := d.fills.fill(&t, value)
	if err != nil {
		return err
	}
	return d.fills.Wait(last.Seq)
}
