// Package memprof shows tensor memory by call site in go tool pprof, whose heap profile cannot see it.
//
//	memprof.Start(512 << 10)
//	http.Handle("/debug/pprof/tensors", memprof.Handler())
//
// The profile has the heap profile's four sample types, and covers host, pinned and device memory alike. Each sample has the
// label "memory", which is one of those three, and "arena" if the allocator has a name.
//
// What counts is the bytes that tensors ask for, from the call that makes one until it is freed or its allocator is reset or
// closed. A scope's bytes therefore count once, as its views. A transfer that stages counts as allocating from the arena
// "staging". Slack in slabs, and buffers taken straight from an Allocate method, show only in an arena's Stats.
//
// While the profiler is off, it costs an allocation one atomic load. All functions are safe for concurrent use.
package memprof

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"

	"github.com/tensormem/tensormem/internal/mem"
)

const defaultRate = 512 << 10

// profiler is the process's profile.
var profiler struct {
	sync.Mutex
	current *recording // nil before the first Start
	running bool
}

// Start samples about one allocation for each rate bytes allocated. A rate of 1 records every allocation exactly, and
// anything less means the heap profile's 512 KiB. Tensors that exist already are not seen.
//
// If the profiler is running, Start only changes the rate: each sample is scaled by the rate that it was taken at, so the
// totals stay right. After [Stop], it begins an empty profile.
func Start(rate int) {
	if rate < 1 {
		rate = defaultRate
	}
	profiler.Lock()
	defer profiler.Unlock()
	if !profiler.running {
		r := &recording{sites: map[string]*site{}}
		r.observer.Allocated = r.allocated
		profiler.current, profiler.running = r, true
		defer r.observer.Start()
	}
	profiler.current.rate.Store(int64(rate))
}

// Stop ends sampling. The profile can still be written, and sampled tensors still leave its in-use figures as they are freed.
func Stop() {
	profiler.Lock()
	defer profiler.Unlock()
	if profiler.running {
		profiler.current.observer.Stop()
		profiler.running = false
	}
}

// recording is the samples since one Start. It holds a record for each site, and each live sample holds a listener.
type recording struct {
	observer mem.Observer
	rate     atomic.Int64

	mu    sync.Mutex
	sites map[string]*site
}

// site is a call stack with its labels.
type site struct {
	stack        mem.Stack
	memory       mem.Location
	arena        string
	alloc, inUse tally // guarded by the recording's lock
}

// tally is an estimate. A sample seldom stands for a whole number of objects, so they are rounded only when written.
type tally struct {
	objects float64
	bytes   int64
}

func (t *tally) add(objects float64, bytes int64) {
	t.objects += objects
	t.bytes += bytes
}

// weigh returns how many allocations of this size one stands for, or 0 if it is not sampled.
//
// Points fall on the allocated bytes as a Poisson process, and an allocation is sampled if it gets any. The process has no
// memory, so a draw for each allocation does what a countdown would, with no state for processors to share.
func weigh(size int, rate int64) float64 {
	if rate == 1 {
		return 1
	}
	points, draw := float64(size)/float64(rate), rand.Float64()
	if draw >= points { // the chance is below the expected number, so most draws need no exponential
		return 0
	}
	if chance := -math.Expm1(-points); draw < chance {
		return 1 / chance
	}
	return 0
}

func (p *recording) allocated(r mem.Ref, size int, _ any) {
	objects := weigh(size, p.rate.Load())
	if objects == 0 {
		return
	}
	bytes := int64(math.Round(objects * float64(size)))
	s := p.site(mem.Callers(), r.Location(), r.Block().Origin.Name)
	p.mu.Lock()
	s.alloc.add(objects, bytes)
	s.inUse.add(objects, bytes)
	p.mu.Unlock()
	r.OnEnd(func(mem.Cause) {
		p.mu.Lock()
		defer p.mu.Unlock()
		s.inUse.add(-objects, -bytes)
	})
}

func (p *recording) site(stack mem.Stack, memory mem.Location, arena string) *site {
	key := append(make([]byte, 0, 512), byte(memory), byte(len(stack)))
	for _, pc := range stack {
		key = binary.AppendUvarint(key, uint64(pc))
	}
	key = append(key, arena...)

	p.mu.Lock()
	defer p.mu.Unlock()
	s := p.sites[string(key)]
	if s == nil {
		s = &site{stack: stack, memory: memory, arena: arena}
		p.sites[string(key)] = s
	}
	return s
}

// snapshot copies the sites as they are at one instant.
func (p *recording) snapshot() []site {
	p.mu.Lock()
	defer p.mu.Unlock()
	sites := make([]site, 0, len(p.sites))
	for _, s := range p.sites {
		sites = append(sites, *s)
	}
	return sites
}
