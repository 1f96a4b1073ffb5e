package filecopy

import (
	"sync/atomic"
	"time"
)

// trialWindows is how many windows of a file are timed, half of them each way.
const trialWindows = 16

// trial finds the faster way to copy a cached run of one file. Either can win by half or more: the mapping where the cache
// holds the file in huge pages or system calls are slow, and pread where it is in ordinary pages. The system does not say which
// is the case, so both are timed.
type trial struct {
	started        atomic.Int64
	mapping, pread atomic.Int64 // the best rates seen, in bytes a millisecond
}

// run copies size bytes by one of the two.
func (t *trial) run(size int, copyBy func(pread bool) error) error {
	if t.started.Load() >= trialWindows {
		// Timing one window flatters pread, whose writes are still in the CPU's cache when it returns.
		return copyBy(t.pread.Load() > t.mapping.Load()*5/4)
	}
	best := &t.mapping
	if t.started.Add(1)%2 == 0 {
		best = &t.pread
	}
	began := time.Now()
	err := copyBy(best == &t.pread)
	// The best rate is kept, since any one window may have been preempted.
	if rate := int64(size) * int64(time.Millisecond) / int64(time.Since(began)+1); rate > best.Load() {
		best.Store(rate)
	}
	return err
}
