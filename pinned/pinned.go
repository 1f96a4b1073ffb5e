// Package pinned makes arenas whose slabs are page-locked.
//
// A device copies to and from memory that is pinned for it directly and asynchronously; any other host memory is staged.
// Pinning costs about a millisecond a call, so the arena pins a few large slabs and carves them. Set
// [arena.Options.Reserve] to pay for that before the first request.
//
//	pin, err := pinned.New(dev, arena.Options{Reserve: 64 << 20})
//	defer pin.Close()
//	v, err := view.Uninit[float32](pin, 64, 128)
package pinned

import (
	"fmt"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/internal/osmem"
	"github.com/tensormem/tensormem/internal/pin"
	"github.com/tensormem/tensormem/shape"
	"github.com/tensormem/tensormem/view"
)

// Target is what memory is locked for: a *hostdev.Device, or [Mlock].
type Target interface{ pin.Target }

// Mlock locks memory in RAM, so that it is never swapped out. That does not pin it for a device: its location is
// [view.Host], and transfers stage it. The locked-memory limit (ulimit -l) applies.
var Mlock Target = &mlock{pin.NewHook(func(o arena.Options) (*arena.Arena, error) {
	o.Source = mlockSource{}
	return arena.New(o)
})}

type mlock struct{ pin.Hook }

// New returns an arena of memory that is locked for t. Memory pinned for one device serves every device of its kind, and
// its arena is closed with that one. If memory cannot be locked, allocating fails: it is never pageable instead.
func New(t Target, o arena.Options) (*arena.Arena, error) {
	if t == nil {
		return nil, fmt.Errorf("pinned: the target is nil: %w", shape.ErrInvalid)
	}
	if o.Source != nil {
		return nil, fmt.Errorf("pinned: the target supplies the slabs, so Options.Source must be nil: %w", shape.ErrInvalid)
	}
	return pin.Open(t, o)
}

type mlockSource struct{}

func (mlockSource) Location() view.Location { return view.Host }

func (mlockSource) Acquire(size int) (arena.Slab, error) {
	return pin.Slab(size, func(b []byte) (func() error, error) {
		return func() error { return osmem.Unlock(b) }, osmem.Lock(b)
	})
}
