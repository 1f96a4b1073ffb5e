package main

import (
	"fmt"
	"slices"

	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/hostdev"
	"github.com/tensormem/tensormem/internal/bench/measure"
	"github.com/tensormem/tensormem/view"
)

const (
	zeroedName  = "new zeroed tensor, 64 KiB"
	requestName = "up: 32 inputs of 1 KiB, as bindings"
)

var aimRequest = aim{plainTorch, 5}

func (c *comparison) zeroed() error {
	const size = 64 * kib
	ours := measure.Case{Name: zeroedName, Run: measure.Repeat(func() error {
		v, err := view.New[byte](c.dev, size)
		if err != nil {
			return err
		}
		return v.Free()
	})}
	r, err := c.bench.Compare(c.effort, ours, c.torchWays(zeroedName, work{Kind: "zeros", Dims: []int{size}})...)
	if err == nil {
		c.report.add(r, size)
	}
	return err
}

// request sends small inputs that lie in pinned memory already, as do PyTorch's, and waits once.
func (c *comparison) request() error {
	const inputs, length = 32, 256
	declared := make([]hostdev.Binding, inputs)
	for k := range declared {
		declared[k] = hostdev.Binding{Name: fmt.Sprint("input", k), Role: hostdev.In, DType: dtype.F32, Max: []int{length}, Uninit: true}
	}
	bindings, err := c.dev.NewBindings(declared...)
	if err != nil {
		return err
	}
	defer bindings.Close()
	list := bindings.List()
	for k, b := range list {
		if err := b.Host.Fill(float64(k + 1)); err != nil {
			return err
		}
	}
	ours := measure.Case{Name: requestName, Run: measure.Repeat(func() error {
		r := bindings.Begin()
		for k := range declared {
			if _, err := r.SetInput(declared[k].Name, length); err != nil {
				return err
			}
		}
		return r.Upload(c.bench.Stream)
	})}
	r, err := c.bench.Compare(c.effort, ours, c.torchWays(requestName, work{Kind: "request", Dims: []int{inputs, length}})...)
	if err != nil {
		return err
	}
	got := make([]float32, length)
	for k, b := range list {
		if err := hostdev.Download(c.bench.Stream, view.Must(view.Of(got, length)), b.Device); err != nil {
			return err
		}
		if !slices.Equal(got, slices.Repeat([]float32{float32(k + 1)}, length)) {
			return fmt.Errorf("%s: wrong values", b.Name)
		}
	}
	c.report.add(r, inputs*length*4, aimRequest)
	return nil
}
