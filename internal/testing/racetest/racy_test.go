//go:build race

package racetest

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/hostdev"
	"github.com/tensormem/tensormem/internal/testing/childtest"
	"github.com/tensormem/tensormem/internal/testing/devtest"
	"github.com/tensormem/tensormem/pinned"
	"github.com/tensormem/tensormem/view"
)

var racy = map[string]func(p *program){
	"set_and_set": func(p *program) { unordered(func() { p.h.Set(1, 0, 0) }, func() { p.h.Set(2, 0, 0) }) },
	"set_and_at":  func(p *program) { unordered(func() { p.h.Set(1, 0, 0) }, func() { p.h.At(0, 0) }) },
	"raw_and_at":  func(p *program) { unordered(func() { p.raw[side] = 1 }, func() { p.h.At(1, 0) }) },
	"pageable": func(p *program) {
		m := square(p.Host)
		unordered(func() { m.Set(1, 0, 0) }, func() { m.Set(2, 0, 0) })
	},
	"scope": func(p *program) {
		m := square(arena.NewScope(p.Host))
		unordered(func() { m.Set(1, 0, 0) }, func() { m.Set(2, 0, 0) })
	},
	"while_a_slice_is_pinned": func(p *program) {
		_, _, err := hostdev.Pin(p.Dev, make([]int64, side))
		must(err)
		m := square(p.Host)
		unordered(func() { m.Set(1, 0, 0); m.Set(1, 0, 1) }, func() { m.Set(2, 0, 0) })
	},
	"growable": func(p *program) {
		g := view.Must(p.Host.NewGrowable(dtype.I64, side, side))
		before, after := view.Must(view.As[int64](view.Must(g.Resize(1)))), view.Must(view.As[int64](view.Must(g.Resize(side))))
		unordered(func() { before.Set(1, 0, 0) }, func() { after.Set(2, 0, 0) })
	},
	"guard": func(p *program) {
		m := square(view.Must(pinned.New(p.Dev, arena.Options{Guard: true})))
		unordered(func() { m.Set(1, 0, 0) }, func() { m.Set(2, 0, 0) })
	},
	"fill_and_fill": func(p *program) { unordered(func() { must(p.h.Fill(1)) }, func() { must(p.h.Fill(2)) }) },
	"large": func(p *program) {
		a, b := view.Must(view.Uninit[byte](p.Host, 16<<20)), view.Must(view.Uninit[byte](p.Host, 16<<20))
		unordered(func() { must(view.Copy(a, b)) }, func() { must(view.Copy(a, b)) })
	},
	"fill_and_at": func(p *program) { unordered(func() { must(left(p.h).Fill(1)) }, func() { p.h.At(9, 9) }) },
	"copy_and_copy": func(p *program) {
		a, b := square(p.Host), square(p.Host)
		unordered(func() { must(view.Copy(p.h, a)) }, func() { must(view.Copy(b, p.h)) })
	},
	"transpose_and_set": func(p *program) {
		a := square(p.Host)
		unordered(func() { must(view.Copy(a, view.Must(p.h.Permute(1, 0)))) }, func() { p.h.Set(1, 40, 50) })
	},
	"convert_and_set": func(p *program) {
		a := view.Must(view.New[float32](p.Host, side, side))
		unordered(func() { must(view.Convert(a, p.h)) }, func() { a.Set(1, 40, 50) })
	},
	"gather_and_set": func(p *program) {
		a := square(p.Host)
		unordered(func() { must(view.Copy(a, p.h, evenRows())) }, func() { p.h.Set(1, 2, 5) })
	},
	"affine_and_at": func(p *program) {
		a, scale := view.Must(view.New[float32](p.Host, side, side)), []float32{2}
		unordered(func() { must(view.Convert(a, p.h, view.Affine(0, scale, scale))) }, func() { a.At(40, 50) })
	},
	"ragged_and_at": func(p *program) {
		unordered(func() { must(view.CopyRagged(p.h, make([][]int64, side), view.Ragged[int64]{Pad: 1})) }, func() { p.h.At(40, 50) })
	},
	"set_and_set_through_an_import": func(p *program) {
		m := reimport(p.h)
		unordered(func() { m.Set(1, 0, 0) }, func() { p.h.Set(2, 0, 0) })
		must(m.Free())
	},

	"write_during_upload":   func(p *program) { p.upload(); p.raw[5] = 1 },
	"read_during_download":  func(p *program) { p.download(); read(&p.raw[5]) },
	"write_during_download": func(p *program) { p.download(); p.raw[len(p.raw)-1] = 1 },
	"write_during_strided_upload": func(p *program) {
		must(hostdev.UploadAsync(p.S, left(p.d), left(p.h)))
		p.raw[7*side+side/2-1] = 1
	},
	"write_during_scatter": func(p *program) {
		must(hostdev.DownloadAsync(p.S, p.h, p.d, evenRows()))
		p.raw[2*side+5] = 1
	},
	"write_during_gather": func(p *program) {
		must(hostdev.UploadAsync(p.S, p.d, p.h, evenRows()))
		p.raw[2*side+5] = 1
	},
	"read_during_cancelled_download": func(p *program) {
		_ = p.cancelled(func(o view.Option) error { return hostdev.Download(p.S, p.h, p.d, o) }) // the data will still arrive
		read(&p.raw[5])
	},
	"write_during_upload_of_an_import": func(p *program) {
		m := reimport(p.h)
		must(hostdev.UploadAsync(p.S, p.d, m))
		p.raw[5] = 1
		must(m.Free())
	},
	"write_after_the_wrong_sync": func(p *program) {
		must(hostdev.UploadAsync(p.NewStream(), p.d, p.h))
		p.sync()
		p.raw[5] = 1
	},
	"write_to_a_const_slice": func(p *program) { p.upload(); view.Must(p.h.ConstData())[5] = 1 },
	"write_before_anothers_upload": func(p *program) {
		unordered(func() { p.raw[5] = 1 }, p.upload)
	},
	"write_during_upload_of_a_go_slice": func(p *program) {
		data := make([]int64, side*side)
		h, _, err := hostdev.Pin(p.Dev, data)
		must(err)
		must(hostdev.UploadAsync(p.S, p.d, view.Must(h.Reshape(side, side))))
		data[5] = 1
	},
}

// One child runs every program, and its output is split by subtest.
func TestRacesAreReported(t *testing.T) {
	for _, kind := range []devtest.Kind{devtest.Emulated, devtest.Standin} {
		t.Run(string(kind), func(t *testing.T) {
			if childtest.Inside() {
				for name, body := range racy {
					t.Run(name, func(t *testing.T) { devtest.On(t, kind, run(body)) })
				}
				return
			}
			out, err := childtest.Process{Env: []string{"TENSORMEM_TEST_DEVICE=" + string(kind)}}.Run(t)
			if err == nil && strings.Contains(out, "--- SKIP") {
				t.Skip(out)
			}
			require.NotContains(t, out, "panic:")
			for name := range racy {
				_, part, _ := strings.Cut(out, "=== RUN   "+t.Name()+"/"+name+"/"+string(kind)+"\n")
				part, _, _ = strings.Cut(part, "=== RUN")
				assert.Regexp(t, `WARNING: DATA RACE(?s:.*)racy_test.go`, part, name)
				if strings.Contains(name, "_during_") {
					assert.Contains(t, part, "transferInFlight", name)
				}
			}
		})
	}
}
