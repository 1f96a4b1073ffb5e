package growable

import (
	"context"
	"sync/atomic"

	"github.com/tensormem/tensormem/internal/mem"
)

// generation is the block of the references that a buffer hands out between two shrinks. Running calls and outside consumers
// hold it, while queued work is in the ledger that all generations share.
type generation struct {
	mem.Block
	size int // the most bytes that its references reach, once it has ended

	idle atomic.Bool   // it has ended, and nothing holds it
	wake chan struct{} // has a token from then on, which each waiter puts back
}

func newGeneration(ledger *mem.Block) *generation {
	g := &generation{wake: make(chan struct{}, 1)}
	g.Owner, g.Origin = g, ledger.Origin
	if g.Origin.Guard {
		g.Trace()
	}
	g.share(ledger)
	return g
}

// restart reuses an idle generation that nobody has waited for.
func (g *generation) restart(ledger *mem.Block) {
	<-g.wake
	g.idle.Store(false)
	g.share(ledger)
}

func (g *generation) share(ledger *mem.Block) {
	var r mem.Ref
	r.Set(&g.Block, g.Generation(), new(mem.Region), 0)
	r.ShareLedger(ledger)
}

// ref returns a reference, which Free leaves alone, to the first size bytes of whole.
func (g *generation) ref(whole *mem.Ref, size int) mem.Ref {
	var r mem.Ref
	region := whole.Region()
	r.Set(&g.Block, g.Generation(), &region, size)
	return r.Borrow(0, size)
}

func (g *generation) end(size int, cause mem.Cause) {
	g.size = size
	_ = g.End(g.Generation(), cause) // nothing else can have ended it
	if !g.idle.Load() {
		g.Expedite() // a child's queued work holds it until someone retires that
	}
}

// await waits until g is idle.
func (g *generation) await(ctx context.Context) error {
	if g.idle.Load() {
		return nil
	}
	select {
	case token := <-g.wake:
		g.wake <- token
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Free implements mem.Owner.
func (g *generation) Free() { g.Reclaim(true) }

// Drain implements mem.Owner.
func (g *generation) Drain() {}

// Reclaim implements mem.Owner.
func (g *generation) Reclaim(bool) {
	g.idle.Store(true)
	g.wake <- struct{}{}
}
