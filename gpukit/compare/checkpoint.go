package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"

	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/hostdev"
	"github.com/tensormem/tensormem/internal/bench/bare"
	"github.com/tensormem/tensormem/internal/bench/measure"
	"github.com/tensormem/tensormem/safetensors"
	"github.com/tensormem/tensormem/view"
)

const checkpointName = "load a cached checkpoint of 2 GiB"

var aimsLoading = []aim{{denseLink, 0.7}, {plainTorch, 3}}

// model returns weights in the manner of a transformer's: for each layer a matrix, and a small vector. They are windows of one
// buffer of noise, each from another start.
func model(layers, matrixSize int) (weights map[string]view.Tensor, size int) {
	const width = 4096
	noise := make([]byte, matrixSize+2*layers)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise) // it never fails
	halves := view.Must(view.Must(view.Of(noise, -1)).Tensor().Reinterpret(dtype.BF16))
	weights = map[string]view.Tensor{}
	for k := range layers {
		matrix, norm := view.Must(halves.Window(k, matrixSize/2/width, width)), view.Must(halves.Window(k, width))
		weights[fmt.Sprintf("layers.%d.weight", k)], weights[fmt.Sprintf("layers.%d.norm", k)] = matrix, norm
		size += matrix.Size() + norm.Size()
	}
	return weights, size
}

// checkpoint times loading a file that has just been written, and so is in the page cache. Like PyTorch, we open the file each
// time, and reuse the device memory of the time before.
func (c *comparison) checkpoint() (err error) {
	const layers = 64
	dir, err := os.MkdirTemp("", "checkpoint")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	path := filepath.Join(dir, "model.safetensors")
	weights, size := model(layers, max(32*mib/c.shrink, 8*kib))
	if err := safetensors.Save(path, weights, nil); err != nil {
		return fmt.Errorf("%w; TMPDIR chooses another folder", err)
	}
	link, err := bare.Open(c.dev, 1, size/layers)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, link.Close()) }()

	peers := append(c.torchWays(checkpointName, work{Kind: "checkpoint", Path: path}),
		measure.Case{Name: denseName, Run: func(n int) error { return link.Upload(n * layers) }})
	ours := measure.Case{Name: checkpointName, Run: measure.Repeat(func() error { return c.load(path, nil) })}
	r, err := c.bench.Compare(measure.Effort{Rounds: min(c.effort.Rounds, 3)}, ours, peers...)
	if err == nil {
		err = c.load(path, weights)
	}
	if err == nil {
		c.report.add(r, size, aimsLoading...)
	}
	return err
}

// load puts a checkpoint on the device, compares it with any weights that are given, and frees it.
func (c *comparison) load(path string, want map[string]view.Tensor) (err error) {
	file, err := safetensors.Open(path)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	loaded, err := file.Load(context.Background(), c.dev, safetensors.LoadOptions{})
	defer func() {
		for _, t := range loaded {
			err = errors.Join(err, t.Free())
		}
	}()
	if err != nil {
		return err
	}
	for name, w := range want {
		got := make([]byte, w.Size())
		host := view.Must(view.Must(view.Of(got, -1)).Tensor().Reinterpret(w.DType()))
		if err := hostdev.Download(c.bench.Stream, view.Must(host.Reshape(w.Shape().Dims()...)), loaded[name]); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		if !bytes.Equal(got, view.Must(w.ConstBytes())) {
			return fmt.Errorf("%s: wrong values", name)
		}
	}
	return nil
}
