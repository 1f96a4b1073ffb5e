package arena

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/tensormem/tensormem/internal/mem"
	"github.com/tensormem/tensormem/internal/osmem"
	"github.com/tensormem/tensormem/internal/tensor"
	"github.com/tensormem/tensormem/shape"
)

const (
	// poison reads as NaN in every float type, and as -1 in the signed integers.
	poison = 0xFF
	// An arena's quarantine keeps this much, and always its newest block.
	quarantineBlocks = 1024
	quarantineBytes  = 256 << 20
	// fencedMost bounds the blocks with protected pages in the whole process. Each costs two of the 65,530 mappings that
	// Linux allows by default. Further blocks are still poisoned, traced and quarantined.
	fencedMost = 16384
	// Freed blocks may go this far beyond it, so that a program with many live ones still faults on use after free.
	fencedFreed = 4 * quarantineBlocks
)

func guardFromEnvironment() (guard bool, err error) {
	const name = "TENSORMEM_DEBUG"
	for word := range strings.SplitSeq(os.Getenv(name), ",") {
		switch strings.TrimSpace(word) {
		case "guard":
			guard = true
		case "":
		default:
			return false, fmt.Errorf("arena: %s has %q, and the only setting is \"guard\": %w", name, word, shape.ErrInvalid)
		}
	}
	return guard, nil
}

// fenced is the leases with protected pages. It also keeps them reachable: a source's memory may be the Go heap's, which
// must not be collected while it is protected.
var fenced struct {
	sync.Mutex
	leases map[*lease]struct{}
}

// fence makes l's pages from offset on inaccessible, if the process can afford it.
func (l *lease) fence(offset int) {
	if l.region.Location == mem.Device || l.span == nil || offset == l.span.Size() {
		return
	}
	fenced.Lock()
	defer fenced.Unlock()
	most := fencedMost
	if offset == 0 {
		most += fencedFreed
	}
	if !l.fenced && len(fenced.leases) >= most {
		return
	}
	if osmem.Protect(l.region.Bytes(offset, l.span.Size()-offset)) == nil {
		if fenced.leases == nil {
			fenced.leases = map[*lease]struct{}{}
		}
		fenced.leases[l], l.fenced = struct{}{}, true
	}
}

// unfence reports whether all of l is accessible again.
func (l *lease) unfence() bool {
	if !l.fenced {
		return true
	}
	if osmem.Unprotect(l.region.Bytes(0, l.span.Size())) != nil {
		return false
	}
	fenced.Lock()
	defer fenced.Unlock()
	delete(fenced.leases, l)
	l.fenced = false
	return true
}

// allocateGuarded gives a block whole pages, and an inaccessible one after them.
func (a *Arena) allocateGuarded(size int, wait bool) (mem.Ref, error) {
	body := a.round(size)
	need := body
	if size > 0 && a.location != mem.Device && a.checkSize(int64(body+a.align)) == nil {
		need += a.align
	}
	l, err := a.find(need, wait)
	if err != nil {
		return mem.Ref{}, err
	}
	l.Trace()
	l.fence(body)
	r, err := a.charge(l, size)
	if err != nil || a.location == mem.Device && a.place.Fill == nil {
		return r, err
	}
	if err := tensor.SetBytes(&r, size, poison); err != nil {
		_ = r.Free() // it fails only if the arena was closed meanwhile
		return mem.Ref{}, err
	}
	return r, nil
}

// quarantine is the freed blocks that guard mode keeps from being reused, oldest first.
type quarantine struct {
	leases []*lease
	bytes  int
}

// confine puts a freed block in quarantine. a is locked.
func (a *Arena) confine(l *lease) {
	if l.span == nil {
		a.merge(l)
		return
	}
	l.fence(0)
	q := &a.quarantine
	q.leases = append(q.leases, l)
	q.bytes += l.span.Size()
	keep := quarantineBlocks
	if a.closed {
		keep = 0
	}
	a.pardon(keep)
}

// pardon gives blocks back to the heap until the quarantine has no more than keep, and is within its bytes. a is locked.
func (a *Arena) pardon(keep int) {
	q := &a.quarantine
	for len(q.leases) > keep || len(q.leases) > 1 && q.bytes > quarantineBytes {
		if !a.discharge(q.leases[0]) {
			return // it must not be handed out, so it stays first in line
		}
		q.leases[0] = nil
		q.leases = q.leases[1:]
	}
}

// pardonIdle gives back the quarantined blocks of the slabs that hold nothing else. The others go on faulting. All is locked.
func (a *Arena) pardonIdle() {
	q := &a.quarantine
	if len(q.leases) == 0 {
		return
	}
	others := map[*slab]int{}
	count := func(leases []*lease, by int) {
		for _, l := range leases {
			if l.span != nil {
				others[l.span.Slab()] += by
			}
		}
	}
	count(a.leases, 1)
	count(q.leases, -1)
	q.leases = slices.DeleteFunc(q.leases, func(l *lease) bool { return others[l.span.Slab()] == 0 && a.discharge(l) })
}

// discharge gives a quarantined block back to the heap, unless its pages cannot be made accessible. a is locked.
func (a *Arena) discharge(l *lease) bool {
	if !l.unfence() {
		return false
	}
	a.quarantine.bytes -= l.span.Size()
	a.merge(l)
	return true
}
