package engine

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/internal/driver"
	"github.com/tensormem/tensormem/internal/mem"
)

var errQueueClosed = fmt.Errorf("the stream is %w", arena.ErrClosed)

// Counts is hostdev.StreamStats.
type Counts struct{ Uploaded, Downloaded, Copied, Staged, Calls, Fills int64 }

func (c *Counts) add(more *Counts) {
	c.Uploaded += more.Uploaded
	c.Downloaded += more.Downloaded
	c.Copied += more.Copied
	c.Staged += more.Staged
	c.Calls += more.Calls
	c.Fills += more.Fills
}

// Queue is a stream and its unfinished operations.
type Queue struct {
	device   *Device
	handle   driver.Stream
	borrowed bool
	exposed  atomic.Bool // others can queue on the stream, or capture it
	closed   atomic.Bool // set under mu
	lane     mem.Lane
	staged   atomic.Int64 // bytes of staging that its unfinished operations hold

	closing sync.Mutex // held throughout Close

	// retiring is held to take operations off the ring, and calls owners of memory. It nests outside mu.
	retiring sync.Mutex
	finished []*op

	mu              sync.Mutex
	ring            []*op  // operation n is at n modulo the length, a power of two
	retired, queued uint64 // the ring holds those after the first, up to the second
	polled          uint64 // what queued was when an operation last polled
	spare           []*op
	building        int   // operations that have begun and not ended
	watchers        int   // users of events, outside the locks
	destroyed       error // why unfinished work can no longer be waited for
	counts          Counts
}

// NewQueue makes a stream.
func (d *Device) NewQueue() (*Queue, error) {
	q := &Queue{device: d}
	return q.open(func(s driver.Session) (err error) {
		q.handle, err = s.NewStream()
		return err
	})
}

// BorrowQueue uses another library's stream.
func (d *Device) BorrowQueue(handle driver.Stream) (*Queue, error) {
	q := &Queue{device: d, handle: handle, borrowed: true}
	q.exposed.Store(true)
	return q.open(func(s driver.Session) error { return s.CheckStream(handle) })
}

func (q *Queue) open(calls func(driver.Session) error) (*Queue, error) {
	if err := q.device.acquire(calls); err != nil {
		return nil, err
	}
	q.ring, q.lane.Queue = make([]*op, 16), q
	q.lane.Open()
	return q, nil
}

// Handle is the driver's stream.
func (q *Queue) Handle() driver.Stream { return q.handle }

// Expose is Handle for a caller who may queue on the stream.
func (q *Queue) Expose() driver.Stream {
	if !q.exposed.Load() {
		q.exposed.Store(true)
	}
	return q.handle
}

// Counts returns what has been queued.
func (q *Queue) Counts() Counts {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.counts
}

// usable fails if nothing more can be queued.
func (q *Queue) usable() error {
	if q.closed.Load() {
		return errQueueClosed
	}
	return q.device.Lost()
}

// at returns an operation that is on the ring. q is locked.
func (q *Queue) at(seq uint64) *op { return q.ring[seq&uint64(len(q.ring)-1)] }

// push numbers an operation and puts it on the ring. q is locked.
func (q *Queue) push(o *op) {
	if q.queued-q.retired == uint64(len(q.ring)) {
		larger := make([]*op, 2*len(q.ring))
		for _, old := range q.ring {
			larger[old.seq&uint64(len(larger)-1)] = old
		}
		q.ring = larger
	}
	q.queued++
	o.seq = q.queued
	q.ring[o.seq&uint64(len(q.ring)-1)] = o
}

// Mark returns a fence after everything that is on the stream, whoever queued it.
func (q *Queue) Mark() (mem.Fence, error) {
	if q.exposed.Load() {
		return q.mark(mem.Fence{})
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	return mem.Fence{Lane: &q.lane, Seq: q.queued}, q.usable()
}

// After orders later work after f.
func (q *Queue) After(f mem.Fence) error {
	_, err := q.mark(f)
	return err
}

// mark queues an operation that does nothing, after a fence if that is set.
func (q *Queue) mark(after mem.Fence) (mem.Fence, error) {
	o, err := q.begin()
	if err != nil {
		return mem.Fence{}, err
	}
	if after.Lane != nil && after.Lane != &q.lane {
		o.fences = append(o.fences, after)
	}
	return o.end(o.order())
}

// until polls for a condition on what mu guards, and returns with q locked.
func (q *Queue) until(holds func() bool) {
	var backoff mem.Backoff
	for q.mu.Lock(); !holds(); q.mu.Lock() {
		q.mu.Unlock()
		backoff.Pause()
	}
}

// Close waits for the queue's work, and destroys its events and its stream. Memory whose transfers cannot be shown to have
// finished stays held for ever.
func (q *Queue) Close() error {
	q.closing.Lock()
	defer q.closing.Unlock()
	q.mu.Lock()
	again := q.closed.Swap(true)
	q.mu.Unlock()
	if again {
		return nil
	}
	q.until(func() bool { return q.building == 0 })
	last := q.queued
	q.mu.Unlock()

	d := q.device
	err := q.Wait(last)
	if d.Lost() == nil && (err != nil || q.exposed.Load() && !q.borrowed) {
		// This also covers work that was queued through the handle, and gets by where only events are failing. It may take
		// for ever, so it must not hold the device's lock.
		if err = q.call(func(s driver.Session) error { return s.SyncStream(q.handle) }); err == nil {
			q.retire(last)
		}
	}
	q.lane.Close()

	q.mu.Lock()
	q.destroyed = errors.Join(errQueueClosed, err)
	q.mu.Unlock()
	q.until(func() bool { return q.watchers == 0 })
	q.mu.Unlock()
	ops := q.takeOps() // before the device's lock, which a goroutine that is retiring may need
	return errors.Join(err, d.do(func(s driver.Session) error { return q.destroy(s, ops) }), d.release())
}

// takeOps returns every operation that has an event.
func (q *Queue) takeOps() []*op {
	q.retiring.Lock()
	defer q.retiring.Unlock()
	q.mu.Lock()
	defer q.mu.Unlock()
	ops := q.spare
	for seq := q.retired + 1; seq <= q.queued; seq++ {
		ops = append(ops, q.at(seq))
	}
	q.spare = nil
	return ops
}

func (q *Queue) destroy(s driver.Session, ops []*op) (err error) {
	for _, o := range ops {
		if failed := s.DestroyEvent(o.event); err == nil {
			err = failed
		}
	}
	if q.borrowed {
		return err
	}
	return errors.Join(err, s.DestroyStream(q.handle))
}
