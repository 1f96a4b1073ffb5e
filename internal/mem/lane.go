package mem

import (
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Queue is the stream behind a lane.
type Queue interface {
	// Poll retires the work that has finished, without waiting. It fails if the driver cannot tell which that is.
	Poll() error
	// Wait returns nil once the work numbered seq has finished and been retired.
	Wait(seq uint64) error
}

// Lane is a stream as memory sees it: work numbered from 1, which finishes in order.
type Lane struct {
	Queue
	// Done numbers the last work known to have finished.
	Done atomic.Uint64
}

// Fence is a point in a lane.
type Fence struct {
	Lane *Lane
	Seq  uint64
}

// Passed reports whether the work up to f is known to have finished.
func (f Fence) Passed() bool { return f.Seq <= f.Lane.Done.Load() }

// lanes lists the open lanes. The slice is replaced, never changed.
var lanes struct {
	sync.Mutex
	open atomic.Pointer[[]*Lane]
}

func editLanes(edit func([]*Lane) []*Lane) {
	lanes.Lock()
	defer lanes.Unlock()
	var open []*Lane
	if old := lanes.open.Load(); old != nil {
		open = slices.Clone(*old)
	}
	open = edit(open)
	lanes.open.Store(&open)
}

// Open includes l in Poll.
func (l *Lane) Open() { editLanes(func(open []*Lane) []*Lane { return append(open, l) }) }

// Close undoes Open.
func (l *Lane) Close() {
	editLanes(func(open []*Lane) []*Lane { return slices.DeleteFunc(open, func(o *Lane) bool { return o == l }) })
}

// Poll retires finished work on every lane, which gives back the freed blocks that waited for it. It calls owners, so
// the caller must hold none of their locks.
func Poll() {
	if open := lanes.open.Load(); open != nil {
		for _, l := range *open {
			_ = l.Poll() // the blocks stay held, and whoever waits for them gets the error
		}
	}
}

// Backoff paces a polling loop: it yields at first, then sleeps for ever longer, up to a millisecond.
type Backoff struct{ rounds int }

// Pause waits before the next try.
func (b *Backoff) Pause() {
	const yields = 64
	if b.rounds++; b.rounds <= yields {
		runtime.Gosched()
		return
	}
	time.Sleep(min(time.Duration(b.rounds-yields)*10*time.Microsecond, time.Millisecond))
}
