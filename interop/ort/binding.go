// Package ort runs ONNX Runtime, through github.com/yalue/onnxruntime_go, directly on views: the runtime reads the inputs
// and writes the outputs where they are.
//
//	b, err := ort.Bind(session, []string{"input"}, []string{"output"}, ort.Options{})
//	defer b.Close()
//	in, err := inputs.Window(0, n, 10) // for each request
//	out, err := outputs.Window(0, n)
//	err = b.Run([]view.Tensor{in.Tensor()}, []view.Tensor{out.Tensor()})
//
// Views must be contiguous, aligned for their dtype, and in host or pinned memory. A run whose addresses and shapes have
// been seen before makes no heap allocation.
package ort

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	onnx "github.com/yalue/onnxruntime_go"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/shape"
	"github.com/tensormem/tensormem/view"
)

// Options configure a binding. The zero value works.
type Options struct {
	// CacheSize bounds how many combinations of address, dtype and shape stay described to the runtime. The least
	// recently used goes first. 0 means 1024.
	CacheSize int
	// CopyScalars passes tensors of rank 0 by value. Without it they are refused, since onnxruntime_go cannot share them.
	CopyScalars bool
}

const defaultCacheSize = 1024

// Stats counts the use of a binding's cache, in tensors.
type Stats struct {
	Hits, Misses int64
	Cached       int
}

// Binding runs one session on named inputs and outputs. It is safe for concurrent use, and does one run at a time: for
// parallel runs, make several bindings of the session.
//
// It has no claim on any memory between runs. Its cache has only addresses and shapes, and an entry is used only for a
// live view that has just those.
type Binding struct {
	mu          sync.Mutex
	session     *onnx.DynamicAdvancedSession
	io          *onnx.IoBinding // nil once closed
	ports       []port          // the inputs, then the outputs
	inputs      int
	cache       cache
	copyScalars bool
}

// port is an input or output of the model.
type port struct {
	name   string
	output bool
	scalar scalar

	// During a run, the memory of the port's tensor.
	bytes []byte
}

func (p *port) failed(err error) error {
	if p.output {
		return fmt.Errorf("output %q: %w", p.name, err)
	}
	return fmt.Errorf("input %q: %w", p.name, err)
}

// Bind returns a binding of some of a session's inputs and outputs. The names that the session was made with play no
// part, and may be nil. The session must outlive the binding.
func Bind(session *onnx.DynamicAdvancedSession, inputs, outputs []string, o Options) (*Binding, error) {
	b := &Binding{session: session, inputs: len(inputs), copyScalars: o.CopyScalars}
	names := slices.Concat(inputs, outputs)
	err := checkBind(session, names, len(outputs), o)
	if err == nil {
		b.io, err = session.CreateIoBinding()
	}
	if err != nil {
		return nil, fmt.Errorf("ort: bind: %w", err)
	}
	for k, name := range names {
		b.ports = append(b.ports, port{name: name, output: k >= len(inputs)})
	}
	b.cache.init(cmp.Or(o.CacheSize, defaultCacheSize))
	return b, nil
}

func checkBind(session *onnx.DynamicAdvancedSession, names []string, outputs int, o Options) error {
	switch {
	case !onnx.IsInitialized():
		return onnx.NotInitializedError
	case session == nil:
		return fmt.Errorf("the session is nil: %w", shape.ErrInvalid)
	case outputs == 0:
		return fmt.Errorf("no output is named: %w", shape.ErrInvalid)
	case o.CacheSize < 0:
		return fmt.Errorf("cache size %d: %w", o.CacheSize, shape.ErrInvalid)
	}
	for k, name := range names {
		if name == "" || strings.ContainsRune(name, 0) {
			return fmt.Errorf("name %q is empty or has a NUL: %w", name, shape.ErrInvalid)
		}
		// The runtime answers an output that is also an input with the input's memory, and writes nothing.
		if slices.Contains(names[:k], name) {
			return fmt.Errorf("%q is named twice: %w", name, shape.ErrInvalid)
		}
	}
	return nil
}

// Run runs the model, with the tensors in the order of the names given to [Bind]. Each output must have exactly the
// shape and dtype that the model gives, and share no memory with another of the tensors.
//
// It first waits for the transfers that conflict with it, and holds the memory until it returns. If the runtime itself
// fails, the outputs are unspecified. Any other error leaves them as they were.
func (b *Binding) Run(inputs, outputs []view.Tensor) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	var err error
	switch {
	case b.io == nil:
		err = arena.ErrClosed
	case len(inputs) != b.inputs || len(outputs) != len(b.ports)-b.inputs:
		err = fmt.Errorf("got %d inputs and %d outputs, for %d and %d names: %w",
			len(inputs), len(outputs), b.inputs, len(b.ports)-b.inputs, shape.ErrInvalid)
	default:
		err = b.runFrom(0, inputs, outputs)
	}
	if err != nil {
		return fmt.Errorf("ort: run: %w", err)
	}
	return nil
}

// runFrom binds the ports from k on, and runs. It recurses so that each hold lives in a stack frame, and not on the heap.
func (b *Binding) runFrom(k int, inputs, outputs []view.Tensor) error {
	if k == len(b.ports) {
		return b.session.RunWithBinding(b.io)
	}
	p := &b.ports[k]
	var t view.Tensor
	if p.output {
		t = outputs[k-b.inputs]
	} else {
		t = inputs[k]
	}
	release, err := t.Hold()
	if err != nil {
		return p.failed(err)
	}
	defer release()
	defer func() { p.bytes = nil }()

	if err := b.bind(p, t, b.ports[:k]); err != nil {
		return p.failed(err)
	}
	if err := b.runFrom(k+1, inputs, outputs); err != nil {
		return err
	}
	if p.output && t.Shape().Rank() == 0 {
		copy(p.bytes, p.scalar.bytes)
	}
	return nil
}

// bind gives t, which is held, to the runtime. It does so on every run, even if nothing has changed: a provider on
// another device copies an input when it is bound, and would otherwise run on the previous request.
func (b *Binding) bind(p *port, t view.Tensor, earlier []port) (err error) {
	if p.output {
		p.bytes, err = t.Bytes()
	} else {
		p.bytes, err = t.ConstBytes()
	}
	if err != nil {
		return err
	}
	at, dt := address(p.bytes), t.DType()
	if at%uintptr(dt.Align()) != 0 {
		return fmt.Errorf("address %#x is no multiple of %d, as %s needs: %w", at, dt.Align(), dt, view.ErrAlignment)
	}
	for k := range earlier {
		if other := &earlier[k]; p.output && overlap(p.bytes, other.bytes) {
			return fmt.Errorf("it shares memory with %q: %w", other.name, view.ErrOverlap)
		}
	}

	var value onnx.Value
	switch dims := t.Shape(); {
	case dims.Rank() > 0:
		value, err = b.cache.value(key{at, dt, dims}, p.bytes)
	case b.copyScalars:
		value, err = p.scalar.load(dt, p.bytes)
	default:
		err = fmt.Errorf("onnxruntime_go cannot share a tensor of rank 0; set Options.CopyScalars: %w", shape.ErrNeedsCopy)
	}
	if err != nil {
		return err
	}
	if p.output {
		return b.io.BindOutput(p.name, value)
	}
	return b.io.BindInput(p.name, value)
}

func overlap(a, b []byte) bool {
	return address(a) < address(b)+uintptr(len(b)) && address(b) < address(a)+uintptr(len(a))
}

// Stats returns the cache's counts. Misses that keep rising mean that addresses or shapes vary more than
// Options.CacheSize allows for.
func (b *Binding) Stats() Stats {
	b.mu.Lock()
	defer b.mu.Unlock()
	return Stats{b.cache.hits, b.cache.misses, len(b.cache.entries)}
}

// Close waits for a run in progress, and frees what the binding made in the runtime. It leaves the session open.
// Closing again does nothing.
func (b *Binding) Close() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.io == nil {
		return nil
	}
	err := errors.Join(b.io.Destroy(), b.cache.shrink(0))
	for k := range b.ports {
		err = errors.Join(err, b.ports[k].scalar.close())
	}
	b.io = nil
	if err != nil {
		return fmt.Errorf("ort: close: %w", err)
	}
	return nil
}
