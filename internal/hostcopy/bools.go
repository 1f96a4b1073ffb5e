package hostcopy

import (
	"runtime/debug"
	"sync"

	"github.com/tensormem/tensormem/internal/plan"
)

// The functions here look at bytes that are about to be handed out as Go's bools, which may be only 0 or 1. The race
// detector is not shown that: to take a slice is no access to its elements.

// AreBools reports whether every byte on the destination side of p, which is in normal form, is 0 or 1.
func AreBools(buffer pointer, p *plan.Plan) (valid bool, err error) {
	defer catch(debug.SetPanicOnFault(true), &err)
	a := p.Axes[p.Rank-1]
	p.Each(p.Rank-1, func(d, _ int) bool {
		valid = areBools(at(base(buffer), d), a.Len, a.Dst)
		return valid
	})
	return valid, nil
}

//go:norace
//go:nocheckptr
func areBools(row *byte, n, stride int) bool {
	const lowBits = 0x0101010101010101
	var seen uint64
	i := 0
	for ; anyAlignment && stride == 1 && i+32 <= n; i += 32 {
		words := ref[[4]uint64](row, i)
		seen |= words[0] | words[1] | words[2] | words[3]
	}
	for ; i < n; i++ {
		seen |= uint64(*at(row, i*stride))
	}
	return seen&^lowBits == 0
}

// making keeps a goroutine from setting a byte to 1 after another has made it a bool and then stored false there.
var making sync.Mutex

// MakeBools sets to 1 every byte on the destination side of p that is larger, and writes no other.
func MakeBools(buffer pointer, p *plan.Plan) (err error) {
	if valid, err := AreBools(buffer, p); valid || err != nil {
		return err
	}
	making.Lock()
	defer making.Unlock()
	defer catch(debug.SetPanicOnFault(true), &err)
	a := p.Axes[p.Rank-1]
	p.Each(p.Rank-1, func(d, _ int) bool {
		makeBools(at(base(buffer), d), a.Len, a.Dst)
		return true
	})
	return nil
}

//go:norace
func makeBools(row *byte, n, stride int) {
	for i := range n {
		if b := at(row, i*stride); *b > 1 {
			*b = 1
		}
	}
}
