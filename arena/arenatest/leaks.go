// Package arenatest helps test programs that use this library: [NoLeaks] finds tensors that were never freed, and
// [Conformance] checks an allocator of your own.
//
//	func TestServe(t *testing.T) {
//		arenatest.NoLeaks(t)
//		...
//	}
package arenatest

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/dustin/go-humanize"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/internal/mem"
	"github.com/tensormem/tensormem/view"
)

// sitesShown bounds a report. The largest sites come first.
const sitesShown = 10

// NoLeaks fails the test at its end, naming the call sites, if a tensor that is allocated from now on has not been freed.
// Closing an arena or a device does not free its tensors in this sense, so a deferred Close hides nothing. A scope's
// Reset or Close does. The check is a Cleanup function: it runs after deferred calls, and after the Cleanup functions that
// are registered later.
//
// It follows the tensors asked of the given allocators. For an arena or a device that includes those of the scopes and
// wrappers over it; finding its memory takes one empty allocation, which shows in the counts of its Stats. With no
// allocator it follows the whole process, which does not suit parallel tests.
//
// It sees neither buffers taken straight from an Allocate method, nor the chunks of a scope that was reset and not closed.
func NoLeaks(tb testing.TB, allocators ...view.Allocator) {
	tb.Helper()
	w := &watcher{allocators: slices.Clone(allocators), live: map[*leak]struct{}{}}
	for _, a := range allocators {
		if a == nil || !reflect.ValueOf(a).Comparable() {
			tb.Fatalf("arenatest: NoLeaks cannot tell an allocator of type %T from others: pass a pointer", a)
		}
		if _, ok := a.(hasStats); ok {
			place, err := placeOf(a)
			if err != nil {
				tb.Fatalf("arenatest: NoLeaks: %v", err)
			}
			w.places = append(w.places, place)
		}
	}
	observer := &mem.Observer{Allocated: w.allocated}
	observer.Start()
	tb.Cleanup(func() {
		tb.Helper()
		observer.Stop()
		if report := w.report(); report != "" {
			tb.Error(report)
		}
	})
}

// hasStats is an arena or a device.
type hasStats interface{ Stats() arena.Stats }

// placeOf returns what all of an arena's blocks point to, or nil if a only looks like an arena.
func placeOf(a view.Allocator) (place *mem.Origin, err error) {
	b, err := a.Allocate(0)
	if err != nil {
		return nil, err
	}
	r := mem.Ref(b)
	if !r.IsBorrowed() && r.Hold() == nil {
		place = r.Block().Origin
		r.Drop()
	}
	return place, b.Free()
}

type watcher struct {
	allocators []view.Allocator
	places     []*mem.Origin

	mu   sync.Mutex
	live map[*leak]struct{}
}

// leak is a tensor until it is freed.
type leak struct {
	size   int
	memory mem.Location
	arena  string
	stack  mem.Stack
}

func (w *watcher) follows(place *mem.Origin, from view.Allocator) bool {
	return len(w.allocators) == 0 || slices.Contains(w.places, place) ||
		reflect.ValueOf(from).Comparable() && slices.Contains(w.allocators, from)
}

func (w *watcher) allocated(r mem.Ref, size int, from any) {
	place := r.Block().Origin
	if !w.follows(place, from.(view.Allocator)) {
		return
	}
	l := &leak{size, r.Location(), place.Name, mem.Callers()}
	w.mu.Lock()
	w.live[l] = struct{}{}
	w.mu.Unlock()
	r.OnEnd(func(cause mem.Cause) {
		if cause == mem.Freed {
			w.mu.Lock()
			defer w.mu.Unlock()
			delete(w.live, l)
		}
	})
}

// total sums leaks.
type total struct{ tensors, bytes int }

func (t total) plus(l *leak) total { return total{t.tensors + 1, t.bytes + l.size} }

func (t total) String() string {
	noun := "tensors"
	if t.tensors == 1 {
		noun = "tensor"
	}
	return fmt.Sprintf("%s in %d %s", humanize.IBytes(uint64(t.bytes)), t.tensors, noun)
}

// report describes what is live, by call site. It is empty if nothing is.
func (w *watcher) report() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.live) == 0 {
		return ""
	}
	var all total
	totals := map[string]total{}
	for l := range w.live {
		site := l.memory.String() + " memory"
		if l.arena != "" {
			site += fmt.Sprintf(" from %q", l.arena)
		}
		site += ", allocated at:" + l.stack.String()
		all, totals[site] = all.plus(l), totals[site].plus(l)
	}
	sites := slices.SortedFunc(maps.Keys(totals), func(a, b string) int {
		return cmp.Or(cmp.Compare(totals[b].bytes, totals[a].bytes), cmp.Compare(a, b))
	})
	var text strings.Builder
	fmt.Fprintf(&text, "arenatest: leaked %s", all)
	for _, site := range sites[:min(len(sites), sitesShown)] {
		fmt.Fprintf(&text, "\n%s of %s", totals[site], site)
	}
	if more := len(sites) - sitesShown; more > 0 {
		fmt.Fprintf(&text, "\nand at %d more call sites", more)
	}
	return text.String()
}
