package osmem

import (
	"fmt"
	"sync"
	"sync/atomic"
)

var (
	mapFault, lockFault fault

	injected, liveMappings, lockedBytes atomic.Int64

	errInjected = fmt.Errorf("%w (injected fault)", ErrNoMemory)
)

// Counts are totals for the process. Tests compare two readings.
type Counts struct {
	Injected int64 // failures that FailMap and FailLock have caused
	Mappings int64 // anonymous and file mappings not yet released
	Locked   int64 // bytes passed to Lock and not yet to Unlock
}

// Count returns the current totals.
func Count() Counts {
	return Counts{Injected: injected.Load(), Mappings: liveMappings.Load(), Locked: lockedBytes.Load()}
}

// FailMap makes the nth Map, MapFile, Reserve or Commit from now fail with ErrNoMemory, and
// every later one too if persistent. The next call is 1; 0 clears the fault.
func FailMap(nth int, persistent bool) { mapFault.arm(nth, persistent) }

// FailLock is FailMap for Lock.
func FailLock(nth int, persistent bool) { lockFault.arm(nth, persistent) }

type fault struct {
	armed      atomic.Bool // spares ordinary calls the lock, which would order them for the race detector
	mu         sync.Mutex
	left       int // calls up to and including the one that fails
	persistent bool
}

func (f *fault) arm(nth int, persistent bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.left, f.persistent = nth, persistent
	f.armed.Store(nth > 0)
}

// strikes counts a call and reports whether it must fail.
func (f *fault) strikes() bool {
	if !f.armed.Load() {
		return false
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.left != 1 {
		f.left--
		return false
	}
	if !f.persistent {
		f.left = 0
		f.armed.Store(false)
	}
	injected.Add(1)
	return true
}
