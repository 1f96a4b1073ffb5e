package stream

import "github.com/tensormem/tensormem/internal/driver"

// smallestRing is the length of a new queue's ring.
const smallestRing = 16

// Trim drops the operations and events that are kept for later work, which a burst may have left by the thousand.
func (q *Queue) Trim() error {
	ops, ok := q.takeSpare()
	if !ok {
		return nil
	}
	defer func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.building--
		q.tellCloser()
	}()
	return q.device.call(func(s driver.Session) error { return destroyEvents(s, ops) })
}

// takeSpare shrinks the queue's lists to the unfinished work. Unless it reports false, Close waits until building is lowered.
func (q *Queue) takeSpare() (ops []*Op, ok bool) {
	q.retiring.Lock()
	defer q.retiring.Unlock()
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.Usable() != nil {
		return nil, false
	}
	length := uint64(smallestRing)
	for length < q.queued-q.retired {
		length *= 2
	}
	ring := make([]*Op, length)
	for seq := q.retired + 1; seq <= q.queued; seq++ {
		ring[seq&(length-1)] = q.at(seq)
	}
	ops = q.spare
	q.ring, q.spare, q.spareWaiters, q.finished = ring, nil, nil, nil
	q.building++
	return ops, true
}

func destroyEvents(s driver.Session, ops []*Op) (err error) {
	for _, o := range ops {
		if failed := s.DestroyEvent(o.event); err == nil {
			err = failed
		}
	}
	return err
}
