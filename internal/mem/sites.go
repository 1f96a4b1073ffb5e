package mem

import (
	"fmt"
	"path"
	"reflect"
	"runtime"
	"slices"
	"strings"
)

// Stack is a call stack as program counters, innermost first.
type Stack []uintptr

// Callers returns the caller's stack.
func Callers() Stack {
	var pcs [64]uintptr
	return slices.Clone(pcs[:runtime.Callers(2, pcs[:])])
}

var module = path.Dir(path.Dir(reflect.TypeFor[Block]().PkgPath())) + "/"

// inLibrary tells our own frames from those of programs, tests and examples, some of which share our module path.
func inLibrary(f runtime.Frame) bool {
	name, ours := strings.CutPrefix(f.Function, module)
	return ours && !strings.HasSuffix(f.File, "_test.go") &&
		!strings.HasPrefix(name, "cmd/") && !strings.HasPrefix(name, "examples/")
}

// Frames returns the stack from the call into the library outwards.
func (s Stack) Frames() []runtime.Frame {
	var all []runtime.Frame
	for frames, more := runtime.CallersFrames(s), len(s) > 0; more; {
		var f runtime.Frame
		f, more = frames.Next()
		all = append(all, f)
	}
	return all[max(slices.IndexFunc(all, func(f runtime.Frame) bool { return !inLibrary(f) }), 0):]
}

// String prints the innermost few of Frames, one to an indented line.
func (s Stack) String() string {
	var text strings.Builder
	frames := s.Frames()
	for _, f := range frames[:min(len(frames), 4)] {
		if !strings.HasPrefix(f.Function, "runtime.") && !strings.HasPrefix(f.Function, "testing.") {
			fmt.Fprintf(&text, "\n\t%s %s:%d", f.Function, f.File, f.Line)
		}
	}
	return text.String()
}

// sites is where a traced block was allocated and freed.
type sites struct{ allocated, freed Stack }

// Trace makes errors about stale references name the caller, and whoever frees b. A traced block is never reused.
func (b *Block) Trace() {
	b.sites.Store(&sites{allocated: Callers()})
	b.state.Or(watched)
}

func (b *Block) stale() error {
	if s := b.sites.Load(); s != nil {
		return fmt.Errorf("%w\nallocated at:%s\nfreed at:%s", ErrFreed, s.allocated, s.freed)
	}
	return ErrFreed
}

// Traced reports whether r is from an allocator in guard mode.
func (r *Ref) Traced() bool { return r.block != nil && r.block.sites.Load() != nil }
