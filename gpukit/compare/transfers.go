package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/hostdev"
	"github.com/tensormem/tensormem/internal/bench/bare"
	"github.com/tensormem/tensormem/internal/bench/measure"
	"github.com/tensormem/tensormem/view"
)

// The aims, as our speed over the peer's.
const (
	aimPinned  = 0.98
	aimStaged  = 2
	aimRequest = 5
)

const (
	inputs      = 32
	inputLength = 256
	floatSize   = 4
)

func matrixSize(side int) int { return side * side * floatSize }

func sized(what string, size int) string { return what + ", " + humanize.IBytes(uint64(size)) }

// singly waits for each copy, so that the library's own time cannot hide behind the copy before.
func singly(name string, copies func(n int) error) measure.Case {
	return measure.Case{Name: name, Run: measure.Repeat(func() error { return copies(1) })}
}

func (c *comparison) pinned() error {
	for _, side := range c.sides {
		size := matrixSize(side)
		l, err := bare.Open(c.dev, 1, size)
		if err != nil {
			return err
		}
		const peer = "cuMemcpyAsync"
		err = errors.Join(
			c.race(singly(sized("pinned upload", size), l.Upload), size, aimPinned, singly(peer, l.BareUpload)),
			c.race(singly(sized("pinned download", size), l.Download), size, aimPinned, singly(peer, l.BareDownload)),
			c.race(measure.Case{Name: sized("pinned uploads, queued", size), Run: l.Upload}, size, aimPinned,
				measure.Case{Name: peer, Run: l.BareUpload}),
			l.Close())
		if err != nil {
			return err
		}
	}
	return nil
}

func counting(n int) []float32 {
	data := make([]float32, n)
	for k := range data {
		data[k] = float32(k)
	}
	return data
}

// holds checks that a timed transfer did its work: element k of the device tensor must be want(k).
func holds(s *hostdev.Stream, device view.Tensor, want func(k int) int) error {
	got := make([]float32, device.Len())
	if err := hostdev.Download(s, view.Must(view.Of(got, device.Shape().Dims()...)), device); err != nil {
		return err
	}
	for k, x := range got {
		if x != float32(want(k)) {
			return fmt.Errorf("element %d on the device is %v, not %d", k, x, want(k))
		}
	}
	return nil
}

func (c *comparison) matrices(peer *torch) error {
	s, err := c.dev.NewStream()
	if err != nil {
		return err
	}
	defer s.Close()
	for _, side := range c.sides {
		host := view.Must(view.Of(counting(side*side), side, side))
		device, err := view.Uninit[float32](c.dev, side, side)
		if err != nil {
			return err
		}
		for _, layout := range []struct {
			name string
			src  view.View[float32]
			want func(k int) int
			ways []string
		}{
			{"pageable", host, func(k int) int { return k }, []string{"copy_", "via pinned"}},
			{"transposed", view.Must(host.Permute(1, 0)), func(k int) int { return k%side*side + k/side },
				[]string{"copy_", "via pinned", "on the GPU"}},
		} {
			ours := measure.Case{
				Name: sized(layout.name+" upload", host.Size()),
				Run:  measure.Repeat(func() error { return hostdev.Upload(s, device, layout.src) }),
			}
			if err := c.race(ours, host.Size(), aimStaged, peer.cases(layout.name, []int{side, side}, layout.ways...)...); err != nil {
				return err
			}
			if err := holds(s, device.Tensor(), layout.want); err != nil {
				return fmt.Errorf("%s: %w", ours.Name, err)
			}
		}
		if err := device.Free(); err != nil {
			return err
		}
	}
	return nil
}

// request sends small inputs that lie in pinned memory already, as do PyTorch's, and waits once.
func (c *comparison) request(peer *torch) error {
	s, err := c.dev.NewStream()
	if err != nil {
		return err
	}
	defer s.Close()
	declared := make([]hostdev.Binding, inputs)
	for k := range declared {
		declared[k] = hostdev.Binding{Name: fmt.Sprint("input", k), Role: hostdev.In, DType: dtype.F32, Max: []int{inputLength}}
	}
	bindings, err := c.dev.NewBindings(declared...)
	if err != nil {
		return err
	}
	defer bindings.Close()
	list := bindings.List()
	for k, values := range slices.Collect(slices.Chunk(counting(inputs*inputLength), inputLength)) {
		if err := view.Copy(list[k].Host, view.Must(view.Of(values, -1))); err != nil {
			return err
		}
	}
	ours := measure.Case{Name: sized(fmt.Sprint(inputs, " inputs"), inputLength*floatSize) + " each", Run: measure.Repeat(func() error {
		r := bindings.Begin()
		for k := range declared {
			if _, err := r.SetInput(declared[k].Name, inputLength); err != nil {
				return err
			}
		}
		return r.Upload(s)
	})}
	peers := peer.cases("request", []int{inputs, inputLength}, "copy_", "_foreach_copy_")
	if err := c.race(ours, inputs*inputLength*floatSize, aimRequest, peers...); err != nil {
		return err
	}
	for k, b := range list {
		if err := holds(s, b.Device, func(i int) int { return k*inputLength + i }); err != nil {
			return fmt.Errorf("%s: %w", b.Name, err)
		}
	}
	return nil
}
