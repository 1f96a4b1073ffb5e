package engine

import (
	"context"

	"github.com/tensormem/tensormem/internal/driver"
	"github.com/tensormem/tensormem/internal/mem"
	"github.com/tensormem/tensormem/internal/race"
)

// watch returns an unfinished operation whose event stays as it is until unwatch, or nil if it has been retired.
func (q *Queue) watch(seq uint64) (*op, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if seq <= q.retired {
		return nil, nil
	}
	if err := q.device.Lost(); err != nil {
		return nil, err
	}
	if q.destroyed != nil {
		return nil, q.destroyed
	}
	o := q.at(seq)
	if !o.recorded { // a later point in the stream serves as well
		if err := q.call(func(s driver.Session) error { return s.Record(o.event, q.handle) }); err != nil {
			return nil, err
		}
		o.recorded = true
	}
	o.watchers++
	q.watchers++
	return o, nil
}

func (q *Queue) unwatch(o *op) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.watchers--
	if o.watchers--; o.watchers == 0 && o.seq <= q.retired {
		q.spare = append(q.spare, o)
	}
}

// call makes driver calls for a caller that keeps the queue from being destroyed.
func (q *Queue) call(calls func(driver.Session) error) error {
	s, err := q.device.context.Enter()
	if err == nil {
		err = calls(s)
		s.Exit()
	}
	return q.device.note(err)
}

// Wait implements mem.Queue.
func (q *Queue) Wait(seq uint64) error {
	o, err := q.watch(seq)
	if o == nil {
		return err
	}
	err = q.call(func(s driver.Session) error { return s.SyncEvent(o.event) })
	if err == nil {
		q.retire(seq)
	}
	q.unwatch(o)
	return err
}

// query reports whether an operation has finished.
func (q *Queue) query(seq uint64) (done bool, err error) {
	o, err := q.watch(seq)
	if o == nil {
		return err == nil, err
	}
	defer q.unwatch(o)
	err = q.call(func(s driver.Session) (err error) {
		done, err = s.Query(o.event)
		return err
	})
	return done && err == nil, err
}

// Poll implements mem.Queue. It tries the newest operation, then the oldest, and bisects only if they differ.
func (q *Queue) Poll() error {
	q.mu.Lock()
	retired, queued := q.retired, q.queued
	q.mu.Unlock()
	var err error
	finished, unfinished := retired, queued+1
	for try := queued; err == nil && finished+1 < unfinished; try = (finished + unfinished) / 2 {
		if finished == retired && unfinished == queued {
			try = retired + 1
		}
		var done bool
		if done, err = q.query(try); done {
			finished = try
		} else {
			unfinished = try
		}
	}
	if finished > retired && q.retiring.TryLock() { // a release callback may be what is polling
		q.retireLocked(finished)
		q.retiring.Unlock()
	}
	return err
}

// retire ends the operations up to seq, which have finished.
func (q *Queue) retire(seq uint64) {
	q.retiring.Lock()
	defer q.retiring.Unlock()
	q.retireLocked(seq)
}

// retireLocked moves q.retired last, so that a wait which finds its operation retired also finds its memory released.
func (q *Queue) retireLocked(seq uint64) {
	q.mu.Lock()
	for n := q.retired + 1; n <= seq; n++ {
		q.finished = append(q.finished, q.at(n))
	}
	q.mu.Unlock()
	if len(q.finished) == 0 {
		return
	}
	if race.Enabled {
		<-q.finished[len(q.finished)-1].shadow.done
	}
	q.lane.Done.Store(seq)
	for k, o := range q.finished {
		var next []use
		if k+1 < len(q.finished) {
			next = q.finished[k+1].uses
		}
		o.retire(next)
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.retired = seq
	for _, o := range q.finished {
		if o.watchers == 0 {
			q.spare = append(q.spare, o)
		}
	}
	q.finished = q.finished[:0]
}

// Done reports whether the work up to a fence has finished and been retired. It leaves that to whoever is retiring already,
// which may be its own caller, in a release callback.
func Done(f mem.Fence) (bool, error) {
	if f.Lane == nil {
		return true, nil
	}
	q := f.Lane.Queue.(*Queue)
	done, err := q.query(f.Seq)
	if !done {
		return false, err
	}
	if q.retiring.TryLock() {
		q.retireLocked(f.Seq)
		q.retiring.Unlock()
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	return f.Seq <= q.retired, nil
}

// Wait waits for a fence. The driver's waits cannot be cancelled, so it polls if ctx can end.
func Wait(ctx context.Context, f mem.Fence) error {
	if f.Lane != nil && ctx.Done() == nil {
		return f.Lane.Wait(f.Seq)
	}
	for backoff := (mem.Backoff{}); ; backoff.Pause() {
		if done, err := Done(f); done || err != nil {
			return err
		}
		if err := ctx.Err(); err != nil {
			return err
		}
	}
}
