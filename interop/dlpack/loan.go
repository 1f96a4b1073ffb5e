package dlpack

import (
	"math/bits"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/tensormem/tensormem/internal/mem"
	"github.com/tensormem/tensormem/internal/tensor"
	"github.com/tensormem/tensormem/view"
)

// loan keeps the memory of one export: until its deleter has been called, and the imports of that memory have been freed.
type loan struct {
	placement
	buffer mem.Ref    // lent, though it may have gone stale since
	access mem.Access // what the consumer may do with it
	pinner runtime.Pinner
	users  atomic.Int32 // the descriptor, and each import

	cameBack bool // Import took the descriptor, so no consumer has seen it; guarded by the registry's lock
}

// newLoan returns a loan with one user. The caller lends its buffer.
func newLoan(t view.Tensor) *loan {
	l, mode := &loan{buffer: mem.Ref(t.Buffer())}, mem.Write
	if t.IsReadOnly() {
		mode = mem.Read
	}
	(*tensor.Value)(&t).Access(&l.access, mode, nil)
	l.users.Store(1)
	return l
}

// drop ends one use of l, which may be nil.
func (l *loan) drop() {
	if l != nil && l.users.Add(-1) == 0 {
		l.pinner.Unpin()
		l.buffer.Return(true)
	}
}

// registry finds the loans whose deleter has not been called: by descriptor, and by the addresses of their memory.
type registry struct {
	mu           sync.Mutex
	byDescriptor map[uintptr]*loan
	byAddress    map[bucket]map[*loan]struct{}
}

var loans = registry{byDescriptor: map[uintptr]*loan{}, byAddress: map[bucket]map[*loan]struct{}{}}

// bucket has the loans of about 1<<scale bytes, and no more, whose lowest address shifted right by scale is index. So those that
// cover an address are in two buckets of each scale, however many loans there are and however they overlap.
type bucket struct {
	scale int
	index uintptr
}

func bucketOf(lo, hi uintptr) bucket {
	scale := bits.Len(uint(hi - lo - 1))
	return bucket{scale, lo >> scale}
}

// ordered reports whether l's memory has a ledger that an import can share. A Go slice has none, and needs none.
func (l *loan) ordered() bool { return l.access.Block != nil && !l.access.Empty() }

func (r *registry) add(descriptor uintptr, l *loan) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.byDescriptor[descriptor] = l
	if b := bucketOf(l.access.Lo, l.access.Hi); l.ordered() {
		if r.byAddress[b] == nil {
			r.byAddress[b] = map[*loan]struct{}{}
		}
		r.byAddress[b][l] = struct{}{}
	}
}

// remove returns nil if the descriptor has been removed already.
func (r *registry) remove(descriptor uintptr) *loan {
	r.mu.Lock()
	defer r.mu.Unlock()
	l := r.byDescriptor[descriptor]
	if l == nil {
		return nil
	}
	delete(r.byDescriptor, descriptor)
	b := bucketOf(l.access.Lo, l.access.Hi)
	if delete(r.byAddress[b], l); len(r.byAddress[b]) == 0 {
		delete(r.byAddress, b)
	}
	return l
}

// deleted is the deleter of every export.
func (r *registry) deleted(descriptor uintptr) {
	l := r.remove(descriptor)
	if l != nil && l.gpu != nil && l.ordered() && !l.cameBack {
		l.gpu.afterQueuedWork(&l.access)
	}
	l.drop()
}

// share returns the loan that covers the memory of a descriptor which is being imported, with one more user, or else nil.
func (r *registry) share(descriptor uintptr, m *view.Memory) *loan {
	r.mu.Lock()
	defer r.mu.Unlock()
	l := r.byDescriptor[descriptor]
	if l != nil {
		l.cameBack = true
	}
	if l == nil || !l.covers(m) {
		l = r.covering(m)
	}
	if l != nil {
		l.users.Add(1)
	}
	return l
}

func (r *registry) covering(m *view.Memory) *loan {
	if m.Size == 0 || len(r.byAddress) == 0 {
		return nil
	}
	lo := uintptr(m.Pointer) + m.Address
	for scale := bucketOf(lo, lo+uintptr(m.Size)).scale; scale < bits.UintSize; scale++ {
		for _, index := range [...]uintptr{lo >> scale, lo>>scale - 1} {
			for l := range r.byAddress[bucket{scale, index}] {
				if l.covers(m) {
					return l
				}
			}
		}
	}
	return nil
}

func (l *loan) covers(m *view.Memory) bool {
	lo := uintptr(m.Pointer) + m.Address
	return l.ordered() && (l.buffer.Location() == mem.Device) == (m.Location == view.Device) &&
		l.access.Lo <= lo && lo+uintptr(m.Size) <= l.access.Hi
}
