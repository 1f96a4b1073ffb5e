package mem

import (
	"cmp"
	"slices"
	"sort"
)

// Memory that is pinned in place can be reached through its pinned view, and through whatever host views there are of the same
// bytes. Host access through those consults the pinned block's ledger too, which it finds here by address.
var inPlace copyOnWrite[pinnedRange]

// pinnedRange is listed by its start.
type pinnedRange struct {
	block *Block
	start uintptr
	size  int
	reach uintptr // the highest end of this range and those before it
}

// ListPinned makes host access to r's bytes, through any view, wait for r's transfers. r's block is never reused.
func (r *Ref) ListPinned() {
	editPinned(func(list []pinnedRange) []pinnedRange {
		return append(list, pinnedRange{block: r.block, start: r.Address(), size: r.size})
	})
}

// UnlistPinned undoes ListPinned.
func (r *Ref) UnlistPinned() {
	editPinned(func(list []pinnedRange) []pinnedRange {
		return slices.DeleteFunc(list, func(p pinnedRange) bool { return p.block == r.block })
	})
}

func editPinned(change func([]pinnedRange) []pinnedRange) {
	inPlace.edit(func(list []pinnedRange) []pinnedRange {
		list = change(list)
		slices.SortFunc(list, func(a, b pinnedRange) int { return cmp.Compare(a.start, b.start) })
		var reach uintptr
		for k := range list {
			reach = max(reach, list[k].start+uintptr(list[k].size))
			list[k].reach = reach
		}
		return list
	})
}

// mayBePinnedInPlace is a test that inlines: r is host memory, and something in the process is pinned in place.
func (r *Ref) mayBePinnedInPlace() bool {
	return inPlace.list.Load() != nil && r.flags&locationBits == 0
}

// isPinnedInPlace reports whether any byte of r is.
func (r *Ref) isPinnedInPlace() bool {
	return r.mayBePinnedInPlace() && len(pinnedBetween(r.Address(), r.Address()+uintptr(r.size))) > 0
}

// pinnedInPlace returns the listed ranges that an access to r may meet.
func (r *Ref) pinnedInPlace(a *Access) []pinnedRange {
	if !r.mayBePinnedInPlace() {
		return nil
	}
	return pinnedBetween(a.Lo, a.Hi)
}

func pinnedBetween(lo, hi uintptr) []pinnedRange {
	list := inPlace.load()
	list = list[sort.Search(len(list), func(k int) bool { return list[k].reach > lo }):]
	return list[:sort.Search(len(list), func(k int) bool { return list[k].start >= hi })]
}
