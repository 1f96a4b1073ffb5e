package main

import (
	"container/list"
	"context"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/hostdev"
	"github.com/tensormem/tensormem/pinned"
	"github.com/tensormem/tensormem/view"
)

const (
	pageRows = 16
	// swapRatio is the host's pages for each of the device's. Each page of a batch touches at most two on the host, so with
	// 2 or more a batch never overwrites one that it is about to swap in.
	swapRatio = 4
)

// page names the rows of a run of tokens. Requests that start alike share pages, as they do in a KV cache.
type page struct {
	tokens [pageRows]int
	length int
}

// cache keeps pages of float32 rows on the device, and swaps the least recently used out to the host. It needs no events
// or waits: the library orders each copy behind those that it conflicts with, on any stream.
type cache struct {
	table                 view.Tensor
	device, swap          view.View[float32] // [pages * pageRows, width]
	onDevice, inSwap      slots
	capacity              int // pages on the device
	swappedOut, swappedIn int // rows so far
}

func newCache(dev *hostdev.Device, table view.Tensor, pages int) (*cache, error) {
	c := &cache{table: table, capacity: pages, onDevice: newSlots(pages), inSwap: newSlots(swapRatio * pages)}
	host, err := pinned.New(dev, arena.Options{Name: "swap"})
	if err != nil {
		return nil, err
	}
	if c.device, err = view.Uninit[float32](dev, pages*pageRows, table.Shape().Dim(1)); err != nil {
		return nil, err
	}
	c.swap, err = view.Uninit[float32](host, swapRatio*pages*pageRows, table.Shape().Dim(1))
	return c, err
}

// moves is the lists of one view.Pick.
type moves struct{ to, from []int }

// appendRows appends the indices of the rows that p has in a slot.
func appendRows(rows []int, slot int, p page) []int {
	for k := range p.length {
		rows = append(rows, slot*pageRows+k)
	}
	return rows
}

// fetch queues the three copies that bring at most c.capacity pages to the device, and returns where in c.device each
// token's row will be.
func (c *cache) fetch(ctx context.Context, s *hostdev.Stream, pages []page) (rows []int, err error) {
	var out, in, gather moves
	for _, p := range pages {
		slot, cached := c.onDevice.find(p)
		if !cached {
			from, swapped := c.inSwap.find(p)
			var evicted page
			slot, evicted = c.onDevice.add(p)
			if _, saved := c.inSwap.find(evicted); evicted.length > 0 && !saved {
				to, _ := c.inSwap.add(evicted)
				out = moves{appendRows(out.to, to, evicted), appendRows(out.from, slot, evicted)}
			}
			if swapped {
				in = moves{appendRows(in.to, slot, p), appendRows(in.from, from, p)}
			} else {
				gather = moves{appendRows(gather.to, slot, p), append(gather.from, p.tokens[:p.length]...)}
			}
		}
		rows = appendRows(rows, slot, p)
	}
	c.swappedOut, c.swappedIn = c.swappedOut+len(out.to), c.swappedIn+len(in.to)

	err = hostdev.DownloadAsync(s, c.swap, c.device, view.Pick(0, out.to, out.from), view.WithContext(ctx))
	if err == nil {
		err = hostdev.UploadAsync(s, c.device, c.swap, view.Pick(0, in.to, in.from), view.WithContext(ctx))
	}
	if err == nil {
		err = hostdev.CopyAsync(s, c.device, c.table, view.Pick(0, gather.to, gather.from), hostdev.Convert, view.WithContext(ctx))
	}
	if err != nil { // the slots name pages that never arrived
		c.onDevice, c.inSwap = newSlots(c.capacity), newSlots(swapRatio*c.capacity)
	}
	return rows, err
}

// slots gives each of a bounded number of pages a slot.
type slots struct {
	capacity int
	byPage   map[page]*list.Element
	recent   *list.List // of occupant, most recently used first
}

type occupant struct {
	page page
	slot int
}

func newSlots(capacity int) slots { return slots{capacity, map[page]*list.Element{}, list.New()} }

func (s slots) find(p page) (slot int, ok bool) {
	e := s.byPage[p]
	if e == nil {
		return 0, false
	}
	s.recent.MoveToFront(e)
	return e.Value.(occupant).slot, true
}

// add gives p a free slot, or else that of the least recently used page, which it returns.
func (s slots) add(p page) (slot int, evicted page) {
	if slot = s.recent.Len(); slot == s.capacity {
		oldest := s.recent.Remove(s.recent.Back()).(occupant)
		slot, evicted = oldest.slot, oldest.page
		delete(s.byPage, evicted)
	}
	s.byPage[p] = s.recent.PushFront(occupant{p, slot})
	return slot, evicted
}
