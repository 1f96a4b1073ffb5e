package pin

import (
	"fmt"
	"sync"

	"github.com/dustin/go-humanize"

	"github.com/tensormem/tensormem/internal/budget"
	"github.com/tensormem/tensormem/internal/osmem"
)

// Locking must leave this many bytes, and this share of the slab for its page tables and the driver's.
const (
	marginBytes = 8 << 20
	marginShare = 128
)

// RAM measures the host's memory. Tests replace it.
var RAM = osmem.RAM

// claimed is the bytes of the slabs that are being locked now, which the system may not count as used yet.
var claimed struct {
	sync.Mutex
	bytes int64
}

// WithinRAM calls lock, which touches and locks size more bytes, only if the machine and the process's cgroups have them. Touching
// what they lack would not fail: the system would kill a process.
func WithinRAM(size int, lock func() error) error {
	if size == 0 {
		return lock()
	}
	if err := claim(int64(size)); err != nil {
		return err
	}
	defer func() {
		claimed.Lock()
		defer claimed.Unlock()
		claimed.bytes -= int64(size)
	}()
	return lock()
}

func claim(size int64) error {
	claimed.Lock()
	defer claimed.Unlock()
	if ram, ok := RAM(); ok {
		needed, available := size+size/marginShare+marginBytes, max(ram.Available-claimed.bytes, 0)
		if needed > available {
			kind := osmem.ErrNoMemory
			if needed > ram.Total {
				kind = osmem.ErrTooLarge
			}
			return fmt.Errorf("locking %s takes %s, and %s has %s available of %s: %w",
				text(size), text(needed), ram.Limiter, text(available), text(ram.Total), kind)
		}
	}
	claimed.bytes += size
	return nil
}

func text(size int64) string { return humanize.IBytes(uint64(size)) }

// NewAccount returns an account for arenas of locked memory.
func NewAccount() *budget.Account {
	return &budget.Account{
		Total: func() (int64, bool) {
			ram, ok := RAM()
			return ram.Total, ok
		},
		Available: func() (int64, bool) {
			ram, ok := RAM()
			return ram.Available, ok
		},
	}
}
