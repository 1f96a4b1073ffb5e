package osmem

import (
	"runtime"
	"sync"

	"github.com/tensormem/tensormem/internal/race"
)

// touchShare is the least that is worth a goroutine.
const touchShare = 4 * HugePage

// Touch faults in the whole pages of b, a writable part of a Mapping, and keeps
// their contents. It uses at most GOMAXPROCS goroutines, and at most threads if
// that is positive. Unless node is negative, new pages come from that NUMA node
// where the system allows.
func Touch(b []byte, node, threads int) {
	b = b[min(len(b), (PageSize-misalignment(b, PageSize))%PageSize):]
	b = b[:len(b)-len(b)%PageSize]
	if len(b) == 0 {
		return
	}
	// A policy set on heap pages would outlive the mapping.
	if node >= 0 && !race.Enabled {
		sysPreferNode(b, node)
	}
	workers := min(runtime.GOMAXPROCS(0), max(1, len(b)/touchShare))
	if threads > 0 {
		workers = min(workers, threads)
	}
	share := roundUp(len(b)/workers, HugePage)
	var wg sync.WaitGroup
	for ; workers > 1 && len(b) > share; workers-- {
		part := b[:share]
		wg.Go(func() { populate(part) })
		b = b[share:]
	}
	populate(b)
	wg.Wait()
}

func populate(b []byte) {
	if sysPopulate(b) {
		return
	}
	for i := 0; i < len(b); i += PageSize {
		dirty(b[i:])
	}
}
