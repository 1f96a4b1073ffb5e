package arena

import (
	"context"
	"time"
)

// makeRoomUnderLimit takes a step for a request that the limit leaves no room for.
func (a *Arena) makeRoomUnderLimit(ctx context.Context, w *waiter) (l *allocation, done bool, err error) {
	if !w.retriedStuck && len(a.stuck) > 0 {
		w.retriedStuck = true
		a.startRelease(a.takeStuck())
		return nil, false, nil
	}
	short := int64(w.need+w.padding) - a.room() - a.releasing // what a new slab lacks, once the releases under way have ended
	var timeout time.Duration
	switch idle := a.idleBytes(smallestClass, anyClass); {
	case a.paged:
		if list := a.claimPagesFor(w, short); len(list) > 0 {
			return nil, false, a.discardPages(list)
		}
		short -= a.freePages()
	case short > 0 && short <= idle:
		a.startRelease(a.takeIdle(nil, smallestClass, anyClass, short))
		return nil, false, nil
	default:
		if short <= 0 {
			timeout = w.releaseWaitLeft(gapGrace)
		}
		if timeout == 0 {
			if l = a.cutAnywhere(w); l != nil {
				return l, true, nil
			}
		}
		if idle += a.idleBytes(reserveClass, reserveClass); short > 0 && short <= idle {
			w.gaveUpReserve = true
			a.startRelease(a.takeIdleAndReserve())
			return nil, false, nil
		}
		short -= idle
	}

	enough := func(r returning) bool { return r.holds(w) || r.bytes >= short }
	o := noRoomComing
	switch {
	case a.charged+int64(w.need) > a.limit:
	case a.releasing > 0 && (short <= 0 || a.paged): // free pages cannot be counted while some are being given back
		o = roomWillCome
	case enough(a.returning(false)):
		o = roomWillCome
		a.stopOvertaking(w, enough)
	case enough(a.returning(true)):
		o = roomMayCome
	}
	if !a.await(ctx, w, o, timeout) {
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
