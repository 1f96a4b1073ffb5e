// Package sample keeps the live allocations that the profiler has sampled, so that an arena can name call sites in its errors
// and snapshots without importing the profiler.
package sample

import (
	"cmp"
	"fmt"
	"slices"
	"sync"

	"github.com/tensormem/tensormem/internal/mem"
)

// Site is a call stack that allocates or holds memory. Samples of one site share one Site.
type Site struct {
	Stack mem.Stack
	Hold  bool // it takes an outside hold
}

// Describe says what the site did and names its innermost frame, as in "allocated by main.load at /src/main.go:12".
func (s *Site) Describe() string {
	verb := "allocated"
	if s.Hold {
		verb = "held"
	}
	frames := s.Stack.Frames()
	if len(frames) == 0 {
		return verb
	}
	return fmt.Sprintf("%s by %s at %s:%d", verb, frames[0].Function, frames[0].File, frames[0].Line)
}

// Sample is one allocation.
type Sample struct {
	*Site
	Origin  *mem.Origin
	Address uintptr
	Bytes   int64 // that it stands for, which is more than its size unless every allocation is sampled
}

// originSamples is those of one allocator.
type originSamples struct {
	samples map[*Sample]struct{}
	bytes   map[*Site]int64
}

var live struct {
	sync.Mutex
	byOrigin map[*mem.Origin]originSamples
}

// Add makes s visible until Remove.
func (s *Sample) Add() {
	live.Lock()
	defer live.Unlock()
	if live.byOrigin == nil {
		live.byOrigin = map[*mem.Origin]originSamples{}
	}
	o, ok := live.byOrigin[s.Origin]
	if !ok {
		o = originSamples{map[*Sample]struct{}{}, map[*Site]int64{}}
		live.byOrigin[s.Origin] = o
	}
	o.samples[s] = struct{}{}
	o.bytes[s.Site] += s.Bytes
}

// Remove undoes Add.
func (s *Sample) Remove() {
	live.Lock()
	defer live.Unlock()
	o := live.byOrigin[s.Origin]
	delete(o.samples, s)
	if o.bytes[s.Site] -= s.Bytes; o.bytes[s.Site] == 0 {
		delete(o.bytes, s.Site)
	}
	if len(o.samples) == 0 {
		delete(live.byOrigin, s.Origin)
	}
}

// Of returns the samples of an allocator, by address.
func Of(origin *mem.Origin) (samples []Sample) {
	live.Lock()
	for s := range live.byOrigin[origin].samples {
		samples = append(samples, *s)
	}
	live.Unlock()
	slices.SortFunc(samples, func(a, b Sample) int { return cmp.Compare(a.Address, b.Address) })
	return samples
}

// Total is the estimated live bytes of one site.
type Total struct {
	*Site
	Bytes int64
}

// Largest returns up to n sites of an allocator, those with the most live bytes first.
func Largest(origin *mem.Origin, n int) (totals []Total) {
	live.Lock()
	for site, bytes := range live.byOrigin[origin].bytes {
		totals = append(totals, Total{site, bytes})
	}
	live.Unlock()
	slices.SortFunc(totals, func(a, b Total) int { return cmp.Compare(b.Bytes, a.Bytes) })
	return totals[:min(len(totals), n)]
}
