package mem

import (
	"slices"
	"sync"
	"sync/atomic"
)

// watchers is whoever waits for memory to come back from any stream.
var watchers struct {
	count atomic.Int32
	mu    sync.Mutex
	wake  []chan<- struct{}
}

// Watch makes every stream retire its work as soon as it finishes, until Unwatch. Whenever one has retired work, or failed
// to, wake gets a send that does not block, so it should have a buffer.
func Watch(wake chan<- struct{}) {
	watchers.mu.Lock()
	watchers.wake = append(watchers.wake, wake)
	watchers.count.Add(1)
	watchers.mu.Unlock()
	for _, t := range timelines.load() {
		t.Expedite(0)
	}
}

// Unwatch undoes one Watch.
func Unwatch(wake chan<- struct{}) {
	watchers.mu.Lock()
	defer watchers.mu.Unlock()
	if k := slices.Index(watchers.wake, wake); k >= 0 {
		watchers.wake = slices.Delete(watchers.wake, k, k+1)
		watchers.count.Add(-1)
	}
}

// Watched tells a stream whether a Watch is in force.
func Watched() bool { return watchers.count.Load() > 0 }

// WakeWatchers is called by a stream that has retired work, or failed to.
func WakeWatchers() {
	if !Watched() {
		return
	}
	watchers.mu.Lock()
	defer watchers.mu.Unlock()
	for _, wake := range watchers.wake {
		select {
		case wake <- struct{}{}:
		default:
		}
	}
}
