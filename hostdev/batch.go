package hostdev

import (
	"context"
	"errors"
	"github.com/tensormem/tensormem/internal/driver"
	"github.com/tensormem/tensormem/internal/mem"
	"github.com/tensormem/tensormem/internal/stream"
	"github.com/tensormem/tensormem/internal/tensor"
	"slices"
	"sync"
)

// pair is one copy of a batch. Its caller keeps it from one batch to the next, so that none allocates.
type pair struct {
	Dst tensor.Value
	Src tensor.Padded

	transfer copying
	linear   bool
}

// transferAll queues uploads or downloads whose destinations do not overlap. Those that are linear copies of pinned memory share
// one operation, and one driver call where the driver has it. The others go one by one, first.
//
// Every pair is checked before any is queued. With an error comes the index of the pair that caused it, or -1.
func (s *Stream) transferAll(ctx context.Context, direction driver.Direction, pairs []pair) (last mem.Fence, culprit int, err error) {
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
		p.transfer = copying{ctx: ctx, stream: s, direction: direction}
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
			if p.transfer.last.Timeline != nil {
				last = p.transfer.last
			}
		}
	}
	if linear == 0 {
		return last, -1, s.queue.Usable()
	}
	return s.transferLinear(ctx, direction, pairs)
}

func (s *Stream) transferLinear(ctx context.Context, direction driver.Direction, pairs []pair) (last mem.Fence, culprit int, err error) {
	list := usesPool.Get().(*[]mem.Access)
	defer usesPool.Put(list)
	uses := slices.Grow((*list)[:0], 2*len(pairs))[:2*len(pairs)]
	*list = uses
	clear(uses)
	for k := range pairs {
		if p := &pairs[k]; p.linear {
			p.Dst.Access(&uses[2*k], mem.Overwrite, nil)
			p.Src.Valid().Access(&uses[2*k+1], mem.Read, nil)
		}
	}
	last, err = s.queue.Submit(ctx, uses, func(o *stream.Op) error { return op{o, s}.copyLinear(direction, pairs) })
	for k := range pairs {
		if last.Timeline != nil && pairs[k].linear {
			pairs[k].Dst.Settle(err, nil)
		}
	}
	if refused, ok := errors.AsType[*stream.UseError](err); ok {
		return last, refused.Index / 2, err
	}
	return last, -1, err
}

var usesPool = sync.Pool{New: func() any { return new([]mem.Access) }}

func (o op) copyLinear(direction driver.Direction, pairs []pair) error {
	q, b := o.stream.queue, &o.Batch
	batched := o.stream.device.streams.Context().Info().Batch && !q.Handle().Legacy()
	if batched {
		b.Dst, b.Src, b.Size = b.Dst[:0], b.Src[:0], b.Size[:0]
		for k := range pairs {
			if p := &pairs[k]; p.linear {
				b.Dst, b.Src, b.Size = append(b.Dst, p.Dst.Start()), append(b.Src, p.Src.Valid().Start()), append(b.Size, uintptr(p.Dst.Size()))
			}
		}
		err := o.Session.CopyBatch(q.Handle(), b)
		if batched = err == nil; batched {
			o.stream.calls.Add(1)
		} else if !errors.Is(err, driver.ErrUnsupported) {
			return err
		}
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
