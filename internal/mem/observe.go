package mem

import "slices"

// Observer is told of the memory of each new tensor. It is how profiles and leak checks see allocations. A scope takes
// its chunks without making a tensor, so their bytes are reported once, as the views that are cut from them.
type Observer struct {
	// Allocated runs on the allocating goroutine, while r is held. It can follow r with OnEnd. from is the view.Allocator
	// that was asked, whose type this package cannot name.
	Allocated func(r Ref, size int, from any)
	// Held, if set, runs on the goroutine that takes an outside hold on r. What it returns, if not nil, runs when that ends.
	Held func(r Ref) (released func())
}

var observers copyOnWrite[*Observer]

// Start makes o see allocations until Stop.
func (o *Observer) Start() {
	observers.edit(func(list []*Observer) []*Observer { return append(o.removeFrom(list), o) })
}

// Stop undoes Start.
func (o *Observer) Stop() { observers.edit(o.removeFrom) }

func (o *Observer) removeFrom(list []*Observer) []*Observer {
	return slices.DeleteFunc(list, func(other *Observer) bool { return other == o })
}

// Observed reports, by one atomic load, whether anything wants Report to be called.
func Observed() bool { return observers.list.Load() != nil }

// Report tells the observers that a tensor of size bytes was allocated in r.
func Report(r Ref, size int, from any) {
	list := observers.load()
	if list == nil || r.block == nil || r.Hold() != nil {
		return
	}
	defer r.Drop()
	for _, o := range list {
		o.Allocated(r, size, from)
	}
}

// ReportHold tells the observers of an outside hold on r. It returns what to call when that ends, or nil.
func ReportHold(r Ref) (released func()) {
	list := observers.load()
	if list == nil || r.block == nil {
		return nil
	}
	var all []func()
	for _, o := range list {
		if o.Held == nil {
			continue
		}
		if f := o.Held(r); f != nil {
			all = append(all, f)
		}
	}
	if all == nil {
		return nil
	}
	return callEach(all)
}

func callEach(all []func()) func() {
	return func() {
		for _, f := range all {
			f()
		}
	}
}
