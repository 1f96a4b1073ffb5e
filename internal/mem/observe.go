package mem

import (
	"slices"
	"sync"
	"sync/atomic"
)

// Observer is told of the memory of each new tensor. It is how profiles and leak checks see allocations. A scope takes
// its chunks without making a tensor, so their bytes are reported once, as the views that are cut from them.
type Observer struct {
	// Allocated runs on the allocating goroutine, while r is held. It can follow r with OnEnd. from is the view.Allocator
	// that was asked, whose type this package cannot name.
	Allocated func(r Ref, size int, from any)
}

var observers struct {
	sync.Mutex
	list atomic.Pointer[[]*Observer] // nil when empty; replaced, never changed
}

// Start makes o see allocations until Stop.
func (o *Observer) Start() { o.set(true) }

// Stop undoes Start.
func (o *Observer) Stop() { o.set(false) }

func (o *Observer) set(on bool) {
	observers.Lock()
	defer observers.Unlock()
	var list []*Observer
	if old := observers.list.Load(); old != nil {
		list = slices.DeleteFunc(slices.Clone(*old), func(other *Observer) bool { return other == o })
	}
	if on {
		list = append(list, o)
	}
	if len(list) == 0 {
		observers.list.Store(nil)
	} else {
		observers.list.Store(&list)
	}
}

// Observed reports, by one atomic load, whether anything wants Report to be called.
func Observed() bool { return observers.list.Load() != nil }

// Report tells the observers that a tensor of size bytes was allocated in r.
func Report(r Ref, size int, from any) {
	list := observers.list.Load()
	if list == nil || r.block == nil || r.Hold() != nil {
		return
	}
	defer r.Drop()
	for _, o := range *list {
		o.Allocated(r, size, from)
	}
}
