package osmem

import (
	"fmt"
	"sync"
)

const (
	// heapLimit bounds live mappings in race builds. The runtime then has
	// 128 GiB of addresses and dies beyond them, and garbage and fragmentation
	// need their share.
	heapLimit = 32 << 30

	// heapStep is the unit in which the runtime reserves addresses.
	heapStep = 64 << 20

	// shadowFactor is the address space that a heap byte takes, with the
	// detector's record of it.
	shadowFactor = 4
)

// heapPages stands in for anonymous mappings in race builds.
type heapPages struct {
	mu sync.Mutex
	// live roots each mapping until its release: the collector must never
	// recycle pages that are protected, locked or known to a device.
	live map[uintptr][]byte
	size int64
}

var heap = heapPages{live: map[uintptr][]byte{}}

func (h *heapPages) alloc(size int) ([]byte, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if int64(size) > heapLimit-h.size {
		return nil, fmt.Errorf("%w: a race build holds at most %s, and %s are mapped",
			ErrNoMemory, sizeText(int64(heapLimit)), sizeText(h.size))
	}
	if err := probe(size + heapStep); err != nil {
		return nil, err
	}
	data := make([]byte, size+PageSize)
	skip := (PageSize - misalignment(data, PageSize)) % PageSize
	data = data[skip : skip+size : skip+size]
	h.live[address(data)] = data
	h.size += int64(size)
	return data, nil
}

// probe asks the system whether the heap could grow by size bytes, because a
// refusal inside make ends the process.
func probe(size int) (err error) {
	var parts [shadowFactor][]byte
	for i := 0; i < len(parts) && err == nil; i++ {
		parts[i], err = sysMap(size)
	}
	for _, part := range parts {
		if part != nil {
			_ = sysUnmap(part) // A failure only wastes untouched addresses.
		}
	}
	return err
}

func (h *heapPages) free(data []byte) error {
	// Unmapping would end protection and locks, so the heap must not inherit them.
	if err := sysProtect(data, true); err != nil {
		return err
	}
	_ = sysUnlock(data) // Windows reports pages that were not locked.
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.live, address(data))
	h.size -= int64(len(data))
	return nil
}
