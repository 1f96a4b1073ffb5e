//go:build race

package racetest

import (
	"context"
	"sync"
	"testing"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/hostdev"
	"github.com/tensormem/tensormem/internal/testing/devtest"
	"github.com/tensormem/tensormem/pinned"
	"github.com/tensormem/tensormem/view"
)

// single returns an arena with room for one matrix, so that each one reuses the last one's memory.
func (p *program) single() *arena.Arena {
	const size = side * side * 8
	return view.Must(pinned.New(p.Dev, arena.Options{Limit: size, Reserve: size}))
}

// handOver has two goroutines use the same memory in turn, with only the allocator between them. It goes on long enough
// for a repeated size to reach the allocator's fastest path.
func (p *program) handOver(use func(a view.Allocator)) {
	a := p.single()
	for range 50 {
		unordered(func() { use(a) }, func() { use(a) })
	}
}

var correct = map[string]func(p *program){
	"two readers": func(p *program) {
		a := square(p.Host)
		unordered(func() { must(view.Copy(a, p.h)) }, func() { p.h.At(0, 0) })
	},
	"neighbouring elements": func(p *program) { unordered(func() { p.h.Set(1, 0, 0) }, func() { p.h.Set(2, 0, 1) }) },
	"interleaved fills": func(p *program) {
		unordered(func() { must(left(p.h).Fill(1)) }, func() { must(right(p.h).Fill(2)) })
	},
	"read during upload":       func(p *program) { p.upload(); read(&p.raw[5]) },
	"write after sync":         func(p *program) { p.download(); p.sync(); p.raw[5] = 1 },
	"write after blocking":     func(p *program) { must(hostdev.Upload(p.S, p.d, p.h)); p.raw[5] = 1 },
	"write after Data":         func(p *program) { p.upload(); view.Must(p.h.Data())[5] = 1 },
	"read after ConstData":     func(p *program) { p.download(); read(&view.Must(p.h.ConstData())[5]) },
	"checked access in flight": func(p *program) { p.upload(); p.h.Set(1, 0, 5); p.download(); p.h.At(0, 5) },
	"write after an event": func(p *program) {
		p.upload()
		must(view.Must(p.S.Record()).Wait(context.Background()))
		p.raw[5] = 1
	},
	"write after another goroutine's sync": func(p *program) {
		p.upload()
		unordered(p.sync, func() { view.Must(p.h.Data())[5] = 1 })
	},
	"write after a later stream": func(p *program) {
		must(hostdev.UploadAsync(p.NewStream(), p.d, p.h))
		must(hostdev.Download(p.S, square(p.Pin), p.d))
		p.raw[5] = 1
	},
	"two streams on one buffer": func(p *program) {
		p.download()
		must(hostdev.DownloadAsync(p.NewStream(), p.h, square(p.Dev)))
		p.upload()
	},
	"gaps of an upload": func(p *program) {
		must(hostdev.UploadAsync(p.S, left(p.d), left(p.h)))
		p.raw[side/2], p.raw[side-1] = 1, 1
	},
	"gaps of a download": func(p *program) {
		must(hostdev.DownloadAsync(p.S, left(p.h), left(p.d)))
		p.raw[side/2], p.raw[side-1] = 1, 1
	},
	"rows that a gather skips": func(p *program) {
		must(hostdev.UploadAsync(p.S, p.d, p.h, evenRows()))
		p.raw[side], p.raw[2*side-1] = 1, 1
	},
	"rows that a scatter skips": func(p *program) {
		must(hostdev.DownloadAsync(p.S, p.h, p.d, evenRows()))
		p.raw[side], p.raw[2*side-1] = 1, 1
	},
	"lists after an Async call": func(p *program) {
		rows, scale := []int{3, 1}, []float32{2}
		must(hostdev.CopyAsync(p.S, p.d, square(p.Dev), view.Pick(0, rows, rows)))
		must(hostdev.UploadAsync(p.S, p.d, p.h, hostdev.Convert, view.Affine(0, scale, scale)))
		rows[0], scale[0] = 0, 0
	},
	"write after WaitContext": func(p *program) {
		p.upload()
		must(p.h.Tensor().WaitContext(context.Background()))
		p.raw[5] = 1
	},
	"checked access after a cancelled download": func(p *program) {
		_ = p.cancelled(func(o view.Option) error { return hostdev.Download(p.S, p.h, p.d, o) }) // the data will still arrive
		p.h.At(0, 5)
	},
	"pageable memory after a cancelled download": func(p *program) {
		raw := make([]int64, side*side)
		_ = p.cancelled(func(o view.Option) error { return hostdev.Download(p.S, view.Must(view.Of(raw, side, side)), p.d, o) })
		raw[5] = 1
	},
	"a view of a slice that is pinned in place": func(p *program) {
		data := make([]int64, side*side)
		h, unpin, err := hostdev.Pin(p.Dev, data)
		must(err)
		must(hostdev.DownloadAsync(p.S, view.Must(h.Reshape(side, side)), p.d))
		view.Must(view.Of(data, -1)).Set(1, 5)
		must(hostdev.DownloadAsync(p.S, view.Must(h.Reshape(side, side)), p.d))
		must(unpin())
		data[5] = 2
	},
	"checked access through an import": func(p *program) {
		m := reimport(p.h)
		p.download()
		m.Set(1, 0, 5)
		must(hostdev.UploadAsync(p.S, p.d, m))
		must(m.Free())
		p.h.Set(2, 0, 5)
	},
	"a transfer inside Run": func(p *program) {
		other := p.NewStream()
		must(p.S.Run(nil, []view.Tensor{p.d.Tensor()}, func(hostdev.Launch) error { return hostdev.DownloadAsync(other, p.h, p.d) }))
		p.upload()
		p.h.Set(1, 0, 5)
	},
	"pageable memory after an Async call": func(p *program) {
		m := square(p.Host)
		raw := view.Must(m.Data())
		must(hostdev.UploadAsync(p.S, p.d, m))
		raw[5] = 1
		must(hostdev.DownloadAsync(p.S, m, p.d))
		raw[5] = 2
	},

	"reuse": func(p *program) {
		p.handOver(func(a view.Allocator) {
			m := square(a)
			view.Must(m.Data())[5] = 1
			must(m.Free())
		})
	},
	"reuse after a transfer": func(p *program) {
		p.handOver(func(a view.Allocator) {
			m := square(a)
			must(hostdev.Download(p.S, m, p.d))
			must(m.Free())
		})
	},
	"reuse after a free in flight": func(p *program) {
		p.handOver(func(a view.Allocator) {
			m := square(a)
			must(hostdev.DownloadAsync(p.S, m, p.d))
			must(m.Free())
		})
	},
	"reuse after a hold": func(p *program) {
		p.handOver(func(a view.Allocator) {
			m := square(a)
			raw, release := view.Must(m.Data()), view.Must(m.Tensor().Hold())
			unordered(func() { raw[5] = 1; release() }, func() { must(m.Free()) })
		})
	},
	"reuse through scopes": func(p *program) {
		p.handOver(func(a view.Allocator) {
			scope := arena.NewScope(a)
			for range 2 {
				must(hostdev.DownloadAsync(p.S, square(scope), p.d))
				must(scope.Reset())
			}
			must(scope.Close())
		})
	},
	"reuse after waiting for room": func(p *program) {
		a := p.single()
		var group sync.WaitGroup
		for range 4 {
			group.Go(func() {
				for range 20 {
					b := view.Must(a.AllocateContext(context.Background(), side*side*8))
					m := view.Must(view.FromBuffer(b, p.h.DType(), p.h.Tensor().Layout()))
					view.Must(m.Bytes())[5] = 1
					must(hostdev.UploadAsync(p.S, p.d, m))
					must(m.Free())
				}
			})
		}
		group.Wait()
	},
	"round trips on four goroutines": func(p *program) {
		var group sync.WaitGroup
		for _, s := range []*hostdev.Stream{p.S, p.S, p.NewStream(), p.NewStream()} {
			group.Go(func() {
				for k := range 50 {
					h, d := square([]view.Allocator{p.Pin, p.Host}[k%2]), square([]view.Allocator{p.Dev, s, s}[k%3])
					must(hostdev.UploadAsync(s, d, h))
					must(hostdev.DownloadAsync(s, h, d))
					must(h.Free())
					must(d.Free())
				}
			})
		}
		group.Wait()
	},
}

// A report fails the test that it falls in.
func TestCorrectProgramsGetNoReport(t *testing.T) {
	for name, body := range correct {
		t.Run(name, func(t *testing.T) { devtest.Each(t, run(body)) })
	}
}
