package pin_test

import (
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensormem/tensormem/internal/osmem"
	"github.com/tensormem/tensormem/internal/pin"
)

// Two slabs of 100 MiB are locked at once, and the second is judged while the first is under way.
func TestASlabThatIsBeingLockedCountsOnce(t *testing.T) {
	const slab = 100 << 20
	defer func() { pin.RAM = osmem.RAM }()
	for _, c := range []struct {
		total, touched int64
		want           error
	}{{250 << 20, slab, nil}, {150 << 20, 0, osmem.ErrNoMemory}} {
		var used atomic.Int64
		measured := make(chan struct{}, 3)
		pin.RAM = func() (osmem.Size, bool) {
			defer func() { measured <- struct{}{} }()
			return osmem.Size{Total: c.total, Available: c.total - used.Load()}, true
		}
		second := make(chan error)
		require.NoError(t, pin.WithinRAM(slab, func() error {
			<-measured
			used.Store(c.touched)
			go func() { second <- pin.WithinRAM(slab, func() error { return nil }) }()
			<-measured
			used.Store(slab)
			return nil
		}))
		require.ErrorIs(t, <-second, c.want)
	}
}
