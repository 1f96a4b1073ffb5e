//go:build race

package racetest

import (
	"context"
	"sync"
	"testing"

	"github.com/tensormem/tensormem/hostdev"
	"github.com/tensormem/tensormem/internal/race"
	"github.com/tensormem/tensormem/internal/testing/devtest"
	"github.com/tensormem/tensormem/interop/dlpack"
	"github.com/tensormem/tensormem/view"
)

const side = 64

type matrix = view.View[int64]

// program is what each case starts from: a pinned matrix with its raw slice, and one on the device.
type program struct {
	*devtest.Rig
	h, d matrix
	raw  []int64
}

func square(a view.Allocator) matrix { return view.Must(view.New[int64](a, side, side)) }

func run(body func(p *program)) func(*testing.T, *devtest.Rig) {
	return func(_ *testing.T, r *devtest.Rig) {
		p := &program{Rig: r, h: square(r.Pin), d: square(r.Dev)}
		p.raw = view.Must(p.h.Data())
		body(p)
		p.sync()
	}
}

func (p *program) sync() { must(p.S.Sync(context.Background())) }

func (p *program) upload() { must(hostdev.UploadAsync(p.S, p.d, p.h)) }

func (p *program) download() { must(hostdev.DownloadAsync(p.S, p.h, p.d)) }

// cancelled makes a blocking transfer whose context ends while the stream is held, and returns its error.
func (p *program) cancelled(transfer func(view.Option) error) error {
	defer p.Hold(p.S)()
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return transfer(view.WithContext(ctx))
}

// evenRows picks rows 0, 2, 4... on both sides.
func evenRows() view.Option {
	rows := make([]int, side/2)
	for k := range rows {
		rows[k] = 2 * k
	}
	return view.Pick(0, rows, rows)
}

// reimport returns m after a round trip through DLPack. The caller frees it.
func reimport(m matrix) matrix {
	return view.Must(view.As[int64](view.Must(dlpack.Import(view.Must(dlpack.Export(m.Tensor()))))))
}

func left(m matrix) matrix { return view.Must(m.Slice(1, 0, side/2)) }

func right(m matrix) matrix { return view.Must(m.Slice(1, side/2, side)) }

// must stands in for the methods of a test, whose locks would order the goroutines.
func must(err error) {
	if err != nil {
		panic(err)
	}
}

//go:noinline
func read(p *int64) int64 { return *p }

// unordered runs first and then second on two goroutines, by means that the detector does not see. That is the hardest
// schedule for it: any lock or counter that the library uses in both would order them.
func unordered(first, second func()) {
	var group sync.WaitGroup
	turn := make(chan struct{})
	group.Go(func() {
		first()
		race.Hide()
		close(turn)
		race.Show()
	})
	group.Go(func() {
		race.Hide()
		<-turn
		race.Show()
		second()
	})
	group.Wait()
}
