package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/memory/mallocator"
	"gonum.org/v1/gonum/mat"
	"gorgonia.org/tensor"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/hostdev"
	"github.com/tensormem/tensormem/internal/bench/bare/noop"
	"github.com/tensormem/tensormem/internal/bench/measure"
	"github.com/tensormem/tensormem/pinned"
	"github.com/tensormem/tensormem/view"
)

const requestMethod = "The mean over every batch size: get an input and an output of that size, pack the input from a larger float64 table, " +
	"and give both back. tensormem takes windows of pinned buffers, or views from a Scope. \"Sent\" adds the host's share of an upload " +
	"and a download, against a do-nothing driver: no link time is counted, and the peers' pageable slices go through tensormem's staging."

const (
	maxBatch = 64
	scores   = 16 // outputs for each row
)

// workload is a table from which a request packs its first rows: rows of features, or if transposed, columns.
type workload struct {
	features   int
	transposed bool
	height     int
	pitch      int
	table      []float64
}

func newWorkload(features int, transposed bool) *workload {
	w := &workload{features: features, transposed: transposed, height: maxBatch, pitch: features + 8}
	if transposed {
		w.height, w.pitch = features, maxBatch+8
	}
	w.table = pattern[float64](w.height * w.pitch)
	return w
}

func (w *workload) pack(in []float64) {
	if w.transposed {
		transposeLoop(in, w.table, w.features, w.pitch)
	} else {
		copyRows(in, w.table, w.features, w.pitch)
	}
}

// consumer takes a packed input, and fills the output. The peers have slices, and tensormem has views.
type consumer struct {
	slices func(n int, in, out []float64)
	views  func(in, out view.View[float64])
}

// server serves one request of n rows.
type server struct {
	name  string
	serve func(n int)
}

func (w *workload) ourServers(pin *arena.Arena, c consumer) []server {
	table := view.Must(view.Of(w.table, w.height, w.pitch))
	if w.transposed {
		table = view.Must(table.Permute(1, 0))
	}
	table = view.Must(table.Slice(1, 0, w.features))
	inputs, outputs := view.Must(view.Uninit[float64](pin, maxBatch, w.features)), view.Must(view.Uninit[float64](pin, maxBatch, scores))
	scope := arena.NewScope(pin)
	return []server{
		{ours, func(n int) {
			in := view.Must(inputs.Window(0, n, w.features))
			check(view.Copy(in, view.Must(table.Slice(0, 0, n))))
			c.views(in, view.Must(outputs.Window(0, n, scores)))
		}},
		{ourScope, func(n int) {
			in := view.Must(view.Uninit[float64](scope, n, w.features))
			check(view.Copy(in, view.Must(table.Slice(0, 0, n))))
			c.views(in, view.Must(view.Uninit[float64](scope, n, scores)))
			check(scope.Reset())
		}},
	}
}

func (w *workload) peerServers(c consumer) []server {
	f := w.features
	packAndUse := func(n int, in, out []float64) {
		w.pack(in)
		c.slices(n, in, out)
	}
	inputs, outputs := make([]float64, maxBatch*f), make([]float64, maxBatch*scores)
	inputPool, outputPool := slicePool(maxBatch*f), slicePool(maxBatch*scores)
	malloc := mallocator.NewMallocator()
	m := mat.NewDense(w.height, w.pitch, w.table)
	g := tensor.New(tensor.WithBacking(w.table), tensor.WithShape(w.height, w.pitch))
	return []server{
		{byMake, func(n int) { packAndUse(n, make([]float64, n*f), make([]float64, n*scores)) }},
		{reused, func(n int) { packAndUse(n, inputs[:n*f], outputs[:n*scores]) }},
		{syncPool, func(n int) {
			in, out := inputPool.Get().(*[]float64), outputPool.Get().(*[]float64)
			packAndUse(n, (*in)[:n*f], (*out)[:n*scores])
			inputPool.Put(in)
			outputPool.Put(out)
		}},
		{arrowGo, func(n int) {
			in, out := malloc.Allocate(n*f*floatSize), malloc.Allocate(n*scores*floatSize)
			packAndUse(n, arrow.Float64Traits.CastFromBytes(in), arrow.Float64Traits.CastFromBytes(out))
			malloc.Free(in)
			malloc.Free(out)
		}},
		{gonum, func(n int) {
			in := mat.NewDense(n, f, nil)
			if w.transposed {
				in.Copy(m.Slice(0, f, 0, n).T())
			} else {
				in.Copy(m.Slice(0, n, 0, f))
			}
			c.slices(n, in.RawMatrix().Data, mat.NewDense(n, scores, nil).RawMatrix().Data)
		}},
		{gorgonia, func(n int) {
			cuts := []tensor.Slice{tensor.S(0, n), tensor.S(0, f)}
			if w.transposed {
				slices.Reverse(cuts)
			}
			src := view.Must(g.Slice(cuts...))
			if w.transposed && n > 1 { // a batch of one has lost its axis
				check(src.T())
			}
			in := tensor.New(tensor.Of(tensor.Float64), tensor.WithShape(src.Shape()...))
			check(tensor.Copy(in, src))
			c.slices(n, in.Float64s(), tensor.New(tensor.Of(tensor.Float64), tensor.WithShape(n, scores)).Float64s())
		}},
	}
}

func (w *workload) servers(pin *arena.Arena, c consumer) []server {
	return append(w.ourServers(pin, c), w.peerServers(c)...)
}

// verify checks that every contender packs the same input, and supplies an output, for every batch size.
func (w *workload) verify(pin *arena.Arena) error {
	want, right := make([]float64, maxBatch*w.features), false
	w.pack(want)
	compare := func(n int, in, out []float64) { right = slices.Equal(in, want[:n*w.features]) && len(out) == n*scores }
	for _, s := range w.servers(pin, onHost(compare)) {
		for n := 1; n <= maxBatch; n++ {
			right = false
			if s.serve(n); !right {
				return fmt.Errorf("%s packs a batch of %d wrongly", s.name, n)
			}
		}
	}
	return nil
}

func onHost(work func(n int, in, out []float64)) consumer {
	return consumer{work, func(in, out view.View[float64]) {
		work(out.Len()/scores, view.Must(in.ConstData()), view.Must(out.Data()))
	}}
}

func (w *workload) onDevice(dev *hostdev.Device) consumer {
	s := view.Must(dev.NewStream())
	inputs, outputs := view.Must(view.Uninit[float64](dev, maxBatch, w.features)), view.Must(view.Uninit[float64](dev, maxBatch, scores))
	send := func(in, out view.View[float64]) {
		n := out.Len() / scores
		check(hostdev.UploadAsync(s, view.Must(inputs.Window(0, n, w.features)), in))
		check(hostdev.Download(s, out, view.Must(outputs.Window(0, n, scores))))
	}
	return consumer{views: send, slices: func(n int, in, out []float64) {
		send(view.Must(view.Of(in, n, w.features)), view.Must(view.Of(out, n, scores)))
	}}
}

// compareRequests times a pass over every batch size, in a mixed order, and reports the mean request.
func compareRequests(t *table, name string, servers []server) error {
	const stride = 37 // shares no factor with maxBatch
	var cases []measure.Case
	for _, s := range servers {
		cases = append(cases, loop(s.name, func(passes int) {
			for k := range passes * maxBatch {
				s.serve(1 + k*stride%maxBatch)
			}
		}))
	}
	if err := t.compare(name, cases...); err != nil {
		return err
	}
	results := t.rows[len(t.rows)-1].results
	for k := range results {
		results[k].Nanos /= maxBatch
		results[k].Allocs /= maxBatch
	}
	return nil
}

func requests(t *table) error {
	dev, err := noop.Open()
	if err != nil {
		return err
	}
	defer dev.Close()
	pin := view.Must(pinned.New(dev, arena.Options{}))
	for _, w := range []*workload{newWorkload(32, false), newWorkload(4096, false), newWorkload(4096, true)} {
		name := fmt.Sprint(w.features, " features")
		if w.transposed {
			name += ", transposed"
		}
		err := errors.Join(w.verify(pin),
			compareRequests(t, name, w.servers(pin, onHost(func(int, []float64, []float64) {}))),
			compareRequests(t, name+", sent", w.servers(pin, w.onDevice(dev))))
		if err != nil {
			return err
		}
	}
	return nil
}
