// Command weights measures loading a checkpoint: cached beside the official package, cold beside plain parallel reads, from
// slow storage, and the memory that it takes. `make bench-weights` runs it.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"path/filepath"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/safetensors"
	"github.com/tensormem/tensormem/view"
)

// A layer has the matrices of a small transformer's, and a norm: 128 MiB and a little.
var layer = map[string][]int{
	"qkv": {6144, 2048}, "out": {2048, 2048}, "up": {16384, 2048}, "down": {2048, 8192}, "norm": {2048},
}

// rig is a checkpoint on disk, and host memory for all of it.
type rig struct {
	path   string
	size   int64
	turns  int
	python string
	memory view.View[byte]
	into   map[string]view.Tensor
}

func main() {
	r := new(rig)
	layers := flag.Int("layers", 16, "the model's size, in layers of 128 MiB")
	folder := flag.String("dir", os.TempDir(), "the `folder` for the model, on the storage to measure")
	only := flag.String("only", "", "one `figure`: cached, cold, slow or memory")
	flag.IntVar(&r.turns, "turns", 5, "the turns of each contender, of which the median counts")
	flag.StringVar(&r.python, "python", "", "a Python `program` with torch and safetensors")
	flag.Parse()
	if err := r.run(*folder, *layers, *only); err != nil {
		log.Fatal(err)
	}
}

func (r *rig) run(folder string, layers int, only string) (err error) {
	if folder, err = os.MkdirTemp(folder, "weights"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(folder)) }()
	host, err := arena.New(arena.Options{})
	if err != nil {
		return err
	}
	defer host.Close()
	r.path = filepath.Join(folder, "model.safetensors")
	if err := r.makeModel(host, layers); err != nil {
		return err
	}
	fmt.Printf("%d tensors, %d MiB; medians of %d turns\n", len(r.into), r.size>>20, r.turns)
	for _, figure := range []struct {
		name    string
		measure func() error
	}{{"cached", r.cached}, {"cold", r.cold}, {"slow", r.slow}, {"memory", r.resident}} {
		if only == "" || only == figure.name {
			if err := figure.measure(); err != nil {
				return fmt.Errorf("%s: %w", figure.name, err)
			}
		}
	}
	return nil
}

// makeModel saves random weights, which then serve as the destination.
func (r *rig) makeModel(host *arena.Arena, layers int) (err error) {
	if r.memory, err = view.Uninit[byte](host, layers*129<<20); err != nil {
		return err
	}
	if _, err := rand.NewChaCha8([32]byte{}).Read(view.Must(r.memory.Data())); err != nil {
		return err
	}
	elements, used := view.Must(r.memory.Tensor().Reinterpret(dtype.BF16)), 0
	r.into = map[string]view.Tensor{}
	for k := range layers {
		for name, dims := range layer {
			w := view.Must(elements.Window(used, dims...))
			r.into[fmt.Sprintf("layers.%02d.%s", k, name)], used = w, used+w.Len()
		}
	}
	r.size = 2 * int64(used)
	return safetensors.Save(r.path, r.into, nil)
}

// loadFrom opens a checkpoint, loads it and closes it.
func loadFrom(path string, place func(name string, w view.Tensor) ([]safetensors.Part, error)) error {
	c, err := safetensors.Open(path)
	if err != nil {
		return err
	}
	_, err = c.Load(context.Background(), nil, safetensors.LoadOptions{Place: place})
	return errors.Join(err, c.Close())
}

func (r *rig) place(name string, _ view.Tensor) ([]safetensors.Part, error) {
	return []safetensors.Part{{Into: r.into[name]}}, nil
}

func (r *rig) load() error { return loadFrom(r.path, r.place) }
