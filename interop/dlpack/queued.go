package dlpack

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/tensormem/tensormem/internal/driver"
	"github.com/tensormem/tensormem/internal/driver/cuda"
	"github.com/tensormem/tensormem/internal/mem"
)

// A deleter names no stream, and a consumer may call it with kernels still queued. So the memory is entered in its ledger as used
// by "whatever is queued in the context now", and a goroutine waits for the whole context to learn when that has ended. Deleters
// that are called during one such wait share the next.

// The pauses between tries of a wait that failed.
const (
	shortestPause = time.Millisecond
	longestPause  = 250 * time.Millisecond
)

// queuedWork is the work that one wait for a context covers. It is a timeline of a single step, and implements mem.Stream.
type queuedWork struct {
	timeline mem.Timeline
	retired  chan struct{} // closed once the work has ended and its blocks know
	failed   chan struct{} // closed once the driver has failed to say whether it has
	failure  error         // set before failed is closed

	mu     sync.Mutex
	blocks []*mem.Block
}

// waits has an entry for each context that a goroutine is waiting for. It is the work that the next wait will cover, or nil.
var waits = struct {
	sync.Mutex
	next map[gpu]*queuedWork
}{next: map[gpu]*queuedWork{}}

// afterQueuedWork makes an access last until the work that is queued in g has ended. The caller holds the access's block.
func (g gpu) afterQueuedWork(a *mem.Access) {
	waits.Lock()
	defer waits.Unlock()
	w, waiting := waits.next[g]
	if w == nil {
		w = &queuedWork{retired: make(chan struct{}), failed: make(chan struct{})}
		w.timeline.Stream, waits.next[g] = w, w
	}
	w.Attach(*a, 1)
	if !waiting {
		go g.retireAll()
	}
}

func (g gpu) retireAll() {
	for w := g.takeNext(); w != nil; w = g.takeNext() {
		if g.await(w) {
			w.retire()
		}
	}
}

// takeNext returns the work to wait for next. If there is none, the calling goroutine must end.
func (g gpu) takeNext() *queuedWork {
	waits.Lock()
	defer waits.Unlock()
	w := waits.next[g]
	if waits.next[g] = nil; w == nil {
		delete(waits.next, g)
	}
	return w
}

// await returns true once w has ended, or false if the device is lost, after which its memory is never reused.
func (g gpu) await(w *queuedWork) bool {
	for pause := shortestPause; ; pause = min(2*pause, longestPause) {
		err := g.use((*cuda.Driver).Synchronize)
		switch {
		case err == nil, errors.Is(err, driver.ErrNoDevice), hasCode(err, driver.CodeInvalidContext), hasCode(err, driver.CodeContextDestroyed):
			return true // where there is no context, nothing is running
		case hasCode(err, driver.CodeCaptureUnsupported): // it can succeed once another library's graph capture has ended
		default:
			if w.fail(err); driver.Sticky(err) {
				return false
			}
		}
		time.Sleep(pause)
	}
}

func hasCode(err error, code int32) bool {
	var e *driver.Error
	return errors.As(err, &e) && e.Code == code
}

func (w *queuedWork) fail(err error) {
	if w.failure == nil {
		w.failure = fmt.Errorf("waiting for the work of a DLPack consumer: %w", err)
		close(w.failed)
		mem.WakeWatchers()
	}
}

func (w *queuedWork) retire() {
	w.mu.Lock()
	w.timeline.Done.Store(1)
	blocks := w.blocks
	w.blocks = nil
	w.mu.Unlock()
	for _, b := range blocks {
		b.Retire(&w.timeline)
	}
	close(w.retired)
	mem.WakeWatchers()
}

// Attach implements mem.Stream.
func (w *queuedWork) Attach(a mem.Access, seq uint64) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	at := mem.Fence{Timeline: &w.timeline, Seq: seq}
	if at.Passed() {
		return false
	}
	a.Queued(at)
	w.blocks = append(w.blocks, a.Block)
	return true
}

// Wait implements mem.Stream.
func (w *queuedWork) Wait(ctx context.Context, _ uint64) (err error) {
	select {
	case <-w.retired:
	case <-w.failed:
		err = w.failure
	case <-ctx.Done():
		err = ctx.Err()
	}
	if w.timeline.Done.Load() > 0 {
		<-w.retired
		return nil
	}
	return err
}

// Err implements mem.Stream.
func (w *queuedWork) Err() error {
	select {
	case <-w.failed:
		if w.timeline.Done.Load() == 0 {
			return w.failure
		}
	default:
	}
	return nil
}

// Poll implements mem.Stream. The work is retired as soon as it ends, with no help.
func (w *queuedWork) Poll() error { return w.Err() }

// Expedite implements mem.Stream.
func (w *queuedWork) Expedite(uint64) {}
