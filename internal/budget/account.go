// Package budget is what arenas share with the rest of the library: the account of a supply of memory, and the ways to
// allocate that only the library needs.
package budget

import (
	"slices"
	"sync"
	"sync/atomic"
)

// Usage is how much of a supply is taken, in bytes, and how much of that can be given back.
type Usage struct {
	Taken     int64 // everything, the parts below included
	Idle      int64 // slabs with no block in them, other than Reserve
	Reserve   int64 // idle slabs that Options.Reserve asked for
	Releasing int64 // slabs that are being given back
	InFlight  int64 // slabs that will be idle once queued work ends
	InCalls   int64 // slabs that need running calls to return as well
}

// Member takes memory from a supply. Its methods are called with no lock held, and do not wait.
type Member interface {
	// Name labels the member in errors.
	Name() string
	// Usage reports what it has taken.
	Usage() Usage
	// Shed starts to give back its idle slabs, and its idle Reserve slab too if reserve is set.
	Shed(reserve bool)
	// Restore starts to take again the Reserve slab that Shed gave back.
	Restore()
}

// Account lists who takes memory from one supply, such as a GPU, so that each can have what the others do not use. The
// zero value is a supply of unknown size. It is safe for concurrent use, and must not be copied.
type Account struct {
	// Total, if set, measures the supply in bytes, and Available the part that nobody has. Each reports false if it cannot tell.
	// They are set before the first use.
	Total, Available func() (bytes int64, ok bool)

	total    atomic.Int64 // from the last call of Total
	releases atomic.Uint64
	watched  atomic.Bool

	mu       sync.Mutex
	members  []Member // replaced, never changed
	watchers []chan<- struct{}
}

// Join adds a member.
func (a *Account) Join(m Member) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.members = append(a.members, m) // readers never look past their own length
}

// Leave undoes Join.
func (a *Account) Leave(m Member) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.members = slices.DeleteFunc(slices.Clone(a.members), func(other Member) bool { return other == m })
}

// Members returns the members in the order of joining. The caller must not change the slice.
func (a *Account) Members() []Member {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.members
}

// Usage sums that of the members.
func (a *Account) Usage() (sum Usage) {
	for _, m := range a.Members() {
		u := m.Usage()
		sum.Taken += u.Taken
		sum.Idle += u.Idle
		sum.Reserve += u.Reserve
		sum.Releasing += u.Releasing
		sum.InFlight += u.InFlight
		sum.InCalls += u.InCalls
	}
	return sum
}

// Exceeds reports whether size is more than the whole supply, which it then returns. It measures only when the answer
// may be yes, since a container's limit can be raised.
func (a *Account) Exceeds(size int64) (total int64, exceeds bool) {
	if a.Total == nil || size <= a.total.Load() {
		return 0, false
	}
	total, ok := a.Total()
	if ok {
		a.total.Store(total)
	}
	return total, ok && size > total
}

// Released says that memory has gone back to the supply. Members call it before they stop counting the memory.
func (a *Account) Released() { a.releases.Add(1) }

// Releases counts the calls of Released. A refusal by the supply stands for as long as the count does.
func (a *Account) Releases() uint64 { return a.releases.Load() }

// Watch makes Wake send on wake, until Unwatch.
func (a *Account) Watch(wake chan<- struct{}) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.watchers = append(a.watchers, wake)
	a.watched.Store(true)
}

// Unwatch undoes Watch.
func (a *Account) Unwatch(wake chan<- struct{}) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.watchers = slices.DeleteFunc(a.watchers, func(other chan<- struct{}) bool { return other == wake })
	a.watched.Store(len(a.watchers) > 0)
}

// Watched reports that a request waits for the supply. Meanwhile members keep no freed block in a cache.
func (a *Account) Watched() bool { return a.watched.Load() }

// Wake tells the watchers that a member's usage has changed. It does not block, and may be called under any lock.
func (a *Account) Wake() {
	if !a.Watched() {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, wake := range a.watchers {
		select {
		case wake <- struct{}{}:
		default:
		}
	}
}
