package osmem

import "sync"

const (
	// quarantineCount is small beside Linux's default of 65,530 mappings.
	quarantineCount = 1024

	// quarantineSize costs addresses only, of which 39-bit kernels have 512 GiB.
	quarantineSize = 64 << 30

	// quarantineShare divides a limit on address space: the Go runtime draws on
	// the same limit, and dies when it is refused.
	quarantineShare = 32
)

// quarantine is a queue of reserved, inaccessible address ranges.
type quarantine struct {
	mu     sync.Mutex
	ring   [quarantineCount][]byte
	oldest int // index into ring
	count  int
	size   int64
}

var released quarantine

// admit takes over a mapping. retire drops its pages, and reports whether the
// addresses are still ours.
func (q *quarantine) admit(b []byte, retire func([]byte) (reserved bool, err error)) error {
	reserved, err := retire(b)
	if err != nil || !reserved {
		return err
	}
	limit := min(quarantineSize, sysAddressLimit()/quarantineShare)
	if int64(len(b)) > limit {
		_ = sysUnmap(b) // The pages are gone, so a failure only wastes addresses.
		return nil
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.count == len(q.ring) || q.size+int64(len(b)) > limit {
		q.unmapOldest()
	}
	q.ring[(q.oldest+q.count)%len(q.ring)] = b
	q.count++
	q.size += int64(len(b))
	return nil
}

func (q *quarantine) drain() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.count > 0 {
		q.unmapOldest()
	}
}

func (q *quarantine) unmapOldest() {
	b := q.ring[q.oldest]
	// The slice goes first, since the Go heap may move into the freed addresses.
	q.ring[q.oldest] = nil
	q.oldest = (q.oldest + 1) % len(q.ring)
	q.count--
	q.size -= int64(len(b))
	_ = sysUnmap(b) // The pages are gone, so a failure only wastes addresses.
}
