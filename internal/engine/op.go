package engine

import (
	"cmp"

	"github.com/tensormem/tensormem/internal/driver"
	"github.com/tensormem/tensormem/internal/mem"
	"github.com/tensormem/tensormem/internal/race"
	"github.com/tensormem/tensormem/internal/tensor"
)

// pollEvery is how many operations a queue makes new events for before it looks for finished ones to reuse.
const pollEvery = 32

// op is driver calls that share one event. Its life is begin, use, order, the calls, end, and later retire. Operations are
// recycled with their events and their slices.
type op struct {
	queue *Queue
	event driver.Event

	// While it is being built.
	session driver.Session
	fences  []mem.Fence
	ordered bool // the stream may have been given something
	counts  Counts
	batch   driver.Batch

	uses   []use
	staged int64 // bytes of staging that it holds
	shadow shadow

	// Guarded by the queue's lock.
	seq      uint64
	recorded bool
	watchers int
}

type use struct {
	block  *mem.Block
	access mem.Access
}

// begin starts an operation, with the context current. The caller must end it.
func (q *Queue) begin() (*op, error) {
	q.mu.Lock()
	if len(q.spare) == 0 && q.queued-q.polled >= pollEvery {
		q.polled = q.queued
		q.mu.Unlock()
		_ = q.Poll() // it costs only a new event, and whoever waits for the work gets the error
		q.mu.Lock()
	}
	if err := q.usable(); err != nil {
		q.mu.Unlock()
		return nil, err
	}
	var o *op
	if n := len(q.spare); n > 0 {
		o, q.spare = q.spare[n-1], q.spare[:n-1]
	} else {
		o = &op{queue: q}
	}
	q.building++
	q.mu.Unlock()

	var err error
	if o.session, err = q.device.context.Enter(); err != nil {
		o.session = nil
	}
	if err == nil && q.exposed.Load() {
		err = o.session.CheckStream(q.handle)
	}
	if err == nil && o.event == 0 {
		o.event, err = o.session.NewEvent()
	}
	if err != nil {
		_, err = o.end(q.device.note(err))
		return nil, err
	}
	return o, nil
}

// use declares that the operation uses all of t, which the caller holds until end.
func (o *op) use(t *tensor.Value, mode mem.Mode) error { return o.useRange(t.Ref(), t.Access(mode)) }

func (o *op) useRange(r *mem.Ref, a mem.Access) (err error) {
	if a.Lo == a.Hi {
		return nil
	}
	o.uses = append(o.uses, use{r.Block(), a})
	o.fences, err = r.Conflicts(&a, &o.queue.lane, o.fences)
	return err
}

// order makes the stream wait for the conflicting work on others.
func (o *op) order() error {
	for _, f := range o.fences {
		if err := o.follow(f.Lane.Queue.(*Queue), f.Seq); err != nil {
			return err
		}
	}
	o.ordered = true
	return nil
}

func (o *op) follow(other *Queue, seq uint64) error {
	if other.device.home.Driver != o.queue.device.home.Driver {
		return other.Wait(seq) // no event crosses between CUDA and the emulated device
	}
	earlier, err := other.watch(seq)
	if earlier == nil {
		return err
	}
	defer other.unwatch(earlier)
	if race.Enabled {
		o.shadow.after = append(o.shadow.after, earlier.shadow.done)
	}
	return o.queue.device.note(o.session.StreamWait(o.queue.handle, earlier.event))
}

// end queues the operation, or drops it if it failed with err before it got past order. It returns the first error.
// Only an error from after that is taken for the device's own: an earlier one may tell of another device's loss.
func (o *op) end(err error) (mem.Fence, error) {
	q := o.queue
	var at mem.Fence
	q.mu.Lock()
	if o.ordered {
		// Without an event the calls are queued all the same, so the operation is too, and watch tries again.
		failed := o.session.Record(o.event, q.handle)
		o.recorded, err = failed == nil, cmp.Or(q.device.note(err), q.device.note(failed))
		at = o.publish()
	} else {
		o.forget()
		if o.event != 0 {
			q.spare = append(q.spare, o)
		}
	}
	if o.session != nil {
		o.session.Exit()
	}
	o.session, o.fences, o.ordered, o.counts = nil, o.fences[:0], false, Counts{}
	q.building--
	q.mu.Unlock()
	return at, err
}

// publish puts the operation on the ring and in the ledgers. The queue is locked.
func (o *op) publish() mem.Fence {
	q := o.queue
	q.push(o)
	q.counts.add(&o.counts)
	if race.Enabled {
		if o.seq-1 > q.retired {
			o.shadow.after = append(o.shadow.after, q.at(o.seq-1).shadow.done)
		}
		o.shadow.start()
	}
	if o.staged > 0 {
		q.staged.Add(o.staged)
		q.device.staged.Add(o.staged)
	}
	at := mem.Fence{Lane: &q.lane, Seq: o.seq}
	for k := range o.uses {
		o.uses[k].block.Use(&o.uses[k].access, at)
	}
	return at
}

// retire lets go of what a finished operation used. A block that the next one to be retired uses alike is left to that one.
func (o *op) retire(next []use) {
	q := o.queue
	for k := range o.uses {
		if b := o.uses[k].block; k >= len(next) || next[k].block != b {
			b.Retire(&q.lane)
		}
	}
	if o.staged > 0 {
		q.staged.Add(-o.staged)
		q.device.staged.Add(-o.staged)
	}
	o.forget()
}

func (o *op) forget() {
	clear(o.uses)
	o.uses, o.staged = o.uses[:0], 0
	o.shadow.after, o.shadow.boxes = nil, nil
}
