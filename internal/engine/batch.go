package engine

import (
	"github.com/tensormem/tensormem/internal/driver"
	"github.com/tensormem/tensormem/internal/mem"
	"github.com/tensormem/tensormem/internal/tensor"
)

// Pair is one copy of a batch. Its caller keeps it from one batch to the next, so that none allocates.
type Pair struct {
	Dst tensor.Value
	Src tensor.Padded

	transfer transfer
	linear   bool
}

// TransferAll queues uploads or downloads whose destinations do not overlap. Those that are linear copies of pinned memory share
// one operation, and one driver call where the driver has it. The others go one by one, first.
//
// Every pair is checked before any is queued. With an error comes the index of the pair that caused it, or -1.
func (q *Queue) TransferAll(direction driver.Direction, pairs []Pair) (last mem.Fence, culprit int, err error) {
	opened := 0
	defer func() {
		for k := range pairs[:opened] {
			pairs[k].Dst.Ref().Drop()
			pairs[k].Src.Valid().Ref().Drop()
		}
	}()
	linear := 0
	for k := range pairs {
		p := &pairs[k]
		p.transfer = transfer{queue: q, direction: direction}
		if err := p.transfer.open(&p.Dst, &p.Src, false); err != nil {
			return last, k, err
		}
		opened++
		if p.linear = !p.Src.IsPadded() && p.transfer.isLinear(&p.Dst, p.Src.Valid()); p.linear {
			linear++
		}
	}
	for k := range pairs {
		if p := &pairs[k]; !p.linear {
			if err := p.transfer.run(&p.Dst, &p.Src); err != nil {
				return last, k, err
			}
			if p.transfer.last.Lane != nil {
				last = p.transfer.last
			}
		}
	}
	if linear == 0 {
		return last, -1, q.usable()
	}
	return q.transferLinear(direction, pairs)
}

func (q *Queue) transferLinear(direction driver.Direction, pairs []Pair) (last mem.Fence, culprit int, err error) {
	o, err := q.begin()
	if err != nil {
		return last, -1, err
	}
	culprit = -1
	for k := 0; k < len(pairs) && err == nil; k++ {
		if p := &pairs[k]; p.linear {
			if err = o.use(&p.Dst, mem.Overwrite); err == nil {
				err = o.use(p.Src.Valid(), mem.Read)
			}
			if err != nil {
				culprit = k
			}
		}
	}
	if err == nil {
		err = o.order()
	}
	touched := err == nil
	if touched {
		err = o.copyLinear(direction, pairs)
	}
	last, err = o.end(err)
	for k := range pairs {
		if touched && pairs[k].linear {
			pairs[k].Dst.Settle(err)
		}
	}
	return last, culprit, err
}

func (o *op) copyLinear(direction driver.Direction, pairs []Pair) error {
	q, b := o.queue, &o.batch
	batched := q.device.context.Info().Batch && !q.handle.Legacy()
	if batched {
		b.Dst, b.Src, b.Size = b.Dst[:0], b.Src[:0], b.Size[:0]
		for k := range pairs {
			if p := &pairs[k]; p.linear {
				b.Dst, b.Src, b.Size = append(b.Dst, p.Dst.Start()), append(b.Src, p.Src.Valid().Start()), append(b.Size, uintptr(p.Dst.Size()))
			}
		}
		if err := o.session.CopyBatch(q.handle, b); err != nil {
			return err
		}
		o.counts.Calls++
	}
	for k := range pairs {
		if p := &pairs[k]; p.linear {
			if err := o.copyRun(direction, &p.Dst, p.Src.Valid(), batched); err != nil {
				return err
			}
		}
	}
	return nil
}
