package arena

import "context"

// relieveLimit takes a step for a request that the limit leaves no room for.
func (a *Arena) relieveLimit(ctx context.Context, w *waiter) (l *allocation, done bool, err error) {
	if !w.tidied && len(a.stuck) > 0 {
		w.tidied = true
		a.letGo(a.takeStuck())
		return nil, false, nil
	}
	short := int64(w.need+w.padding) - a.room() - a.releasing
	if a.paged {
		if list := a.claimPagesFor(w, short); len(list) > 0 {
			return nil, false, a.discardPages(list)
		}
	} else if idle := a.idleBytes(smallestClass, anyClass); short > 0 && short <= idle {
		a.letGo(a.takeIdle(nil, smallestClass, anyClass, short))
		return nil, false, nil
	} else if short > 0 {
		if l = a.cutAnywhere(w); l != nil {
			return l, true, nil
		}
		if short <= idle+a.idleBytes(reserveClass, reserveClass) {
			w.shedReserve = true
			a.letGo(a.takeIdleAndReserve())
			return nil, false, nil
		}
	}

	short -= a.freePages()
	if !a.paged {
		short -= a.idleBytes(reserveClass, anyClass)
	}
	enough := func(r returning) bool { return r.holds(w) || r.bytes >= short }
	hope := hopeless
	switch {
	case a.charged+int64(w.need) > a.limit:
	case short <= 0 && a.releasing > 0, enough(a.returning(false)):
		hope = onQueuedWork
	case enough(a.returning(true)):
		hope = onRunningCalls
	}
	if !a.await(ctx, w, hope, 0) {
		err = a.overLimit(ErrNoMemory)
	}
	return nil, false, err
}

// claimPagesFor picks free pages whose going would let w in, if there are enough. short is what a new slab lacks.
func (a *Arena) claimPagesFor(w *waiter, short int64) []discard {
	// A free span that is large enough needs room only for its missing pages, and must keep its others.
	for _, p := range a.pools {
		if p == nil || w.kind != forBlock {
			continue
		}
		if s := p.heap.Alloc(w.need); s != nil {
			var list []discard
			if lacks := missingBytes(s) - a.room() - a.releasing; lacks > 0 && lacks <= a.freePages()+missingBytes(s) {
				list = a.claimPages(lacks)
			}
			if p.heap.Free(s); len(list) > 0 {
				return list
			}
		}
	}
	if short > a.freePages() {
		return nil
	}
	return a.claimPages(short)
}
