package safetensors

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"os"
	"slices"
	"strings"

	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/mapped"
	"github.com/tensormem/tensormem/shape"
	"github.com/tensormem/tensormem/view"
)

// Checkpoint is an open model, in one file or in shards. It is safe for concurrent use. A nil or zero Checkpoint has no
// tensors, and its methods give errors.
type Checkpoint struct {
	shards   []*shard
	tensors  map[string]stored
	metadata map[string]string
}

// shard is one open file of a checkpoint.
type shard struct {
	*header
	path string
	file *mapped.File
}

// stored is a tensor and its file.
type stored struct {
	*entry
	shard *shard
}

var errNotOpen = fmt.Errorf("the Checkpoint is not from Open: %w", view.ErrInvalid)

// Open opens a safetensors file, a shard index or a model's folder, following links. It reads and checks every header,
// and no tensor. It accepts the files that the official reader accepts.
//
// In a folder it takes model.safetensors, then model.safetensors.index.json, and otherwise the only checkpoint there.
func Open(path string) (*Checkpoint, error) {
	c := &Checkpoint{tensors: map[string]stored{}, metadata: map[string]string{}}
	found, err := locate(path)
	if err == nil {
		path = found
		err = c.open(path)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("safetensors: open %q: %w", path, err), c.Close())
	}
	return c, nil
}

// openFile maps a file. Its errors do not name the path, which the caller adds.
func openFile(path string) (*mapped.File, error) {
	file, err := mapped.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		if target, notLink := os.Readlink(path); notLink == nil {
			return nil, fmt.Errorf("it is a link to %q, which is missing; copy or mount the link's target too: %w", target, fs.ErrNotExist)
		}
	}
	return file, errors.Unwrap(err)
}

func (c *Checkpoint) open(path string) error {
	file, err := openFile(path)
	if err != nil {
		return err
	}
	start, err := readStart(file, file.Size())
	if err != nil {
		return errors.Join(err, file.Close())
	}
	if !isIndex(path, start) {
		return c.addShard(path, file, func(string) bool { return true })
	}
	x, err := readIndex(file)
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	return c.openShards(path, x)
}

// isIndex reports whether a file is to be read as an index. The first byte of a header's length may be a brace too, but that
// length has zero bytes and text has none.
func isIndex(path string, start []byte) bool {
	if len(start) < lengthSize || slices.Contains(start, 0) {
		return false
	}
	text := trimText(start)
	return len(text) == 0 || text[0] == '{' || strings.HasSuffix(path, indexSuffix) && lookalike(start) == ""
}

// openShards takes each tensor from the file that the index gives. As transformers does, it also takes the tensors that the
// shards have and the index does not list.
func (c *Checkpoint) openShards(indexPath string, x *index) error {
	files := x.files()
	for _, name := range files {
		path := beside(indexPath, name)
		if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("shard %s, one of %d, is missing; download it into the index's folder: %w", quote(name), len(files), fs.ErrNotExist)
		}
		file, err := openFile(path)
		if err == nil {
			err = c.addShard(path, file, func(tensor string) bool {
				home, listed := x.WeightMap[tensor]
				return home == name || !listed
			})
		}
		if err != nil {
			return fmt.Errorf("shard %s: %w", quote(name), err)
		}
	}
	for tensor, name := range x.WeightMap {
		if _, found := c.tensors[tensor]; !found {
			return malformed("it puts tensor %s in shard %s, which does not have it; download the index and the shards of one revision",
				quote(tensor), quote(name))
		}
	}
	return nil
}

// addShard takes over file, and adds those of its tensors that are wanted.
func (c *Checkpoint) addShard(path string, file *mapped.File, wanted func(tensor string) bool) (err error) {
	s := &shard{path: path, file: file}
	c.shards = append(c.shards, s)
	if s.header, err = readHeader(file, file.Size()); err != nil {
		return err
	}
	s.entries = slices.DeleteFunc(s.entries, func(e *entry) bool { return !wanted(e.name) })
	for _, e := range s.entries {
		if other, twice := c.tensors[e.name]; twice {
			return malformed("tensor %s is also in %q, and the index does not say which to use; add it to the weight_map", quote(e.name), other.shard.path)
		}
		c.tensors[e.name] = stored{e, s}
	}
	for key, value := range s.metadata {
		if _, earlier := c.metadata[key]; !earlier {
			c.metadata[key] = value
		}
	}
	return nil
}

// Names returns the tensors' names, sorted.
func (c *Checkpoint) Names() []string {
	if c == nil {
		return nil
	}
	return slices.Sorted(maps.Keys(c.tensors))
}

// Metadata returns a copy of the header's __metadata__. That of shards is merged, and the first to have a key gives its value.
func (c *Checkpoint) Metadata() map[string]string {
	if c == nil {
		return nil
	}
	return maps.Clone(c.metadata)
}

func (c *Checkpoint) find(name string) (stored, error) {
	if c == nil || c.tensors == nil {
		return stored{}, errNotOpen
	}
	s, found := c.tensors[name]
	if !found {
		return s, ErrNoTensor
	}
	return s, nil
}

// Info is what a header says of a tensor.
type Info struct {
	DType  string   // the format's name, such as "BF16"
	Shape  []uint64 // in elements
	Path   string   // of the file that holds it
	Offset int64    // bytes from the start of that file
	Size   int64    // bytes
	// Raw reports that no view can have this dtype or shape, so that the tensor is given as its bytes. That is so for the
	// 6-bit floats, and for more than [shape.MaxRank] axes.
	Raw bool
}

// Info describes a tensor without reading it.
func (c *Checkpoint) Info(name string) (Info, error) {
	s, err := c.find(name)
	if err != nil {
		return Info{}, tensorError(name, err)
	}
	_, typed := s.shape()
	return Info{s.kind.name, slices.Clone(s.dims), s.shard.path, s.offset(), int64(s.end - s.begin), !typed}, nil
}

// Tensor returns a read-only view of a tensor in its file, which goes stale at Close. Nothing is read until the view is,
// and then only its elements. The format does not align tensors, so it may give no typed slice until it is cloned.
//
// A tensor that is [Info.Raw] is a vector of [dtype.U8].
func (c *Checkpoint) Tensor(name string) (t view.Tensor, err error) {
	s, err := c.find(name)
	if err == nil {
		t, err = s.view()
	}
	return t, tensorError(name, err)
}

func tensorError(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("safetensors: tensor %s: %w", quote(name), err)
}

func (s stored) offset() int64 { return s.shard.dataStart + int64(s.begin) }

// shape reports false if no view can have the entry's dtype and shape.
func (e *entry) shape() (s shape.Shape, typed bool) {
	var dims [shape.MaxRank]int
	if e.kind.dtype == dtype.Invalid || len(e.dims) > len(dims) {
		return s, false
	}
	for k, n := range e.dims {
		if n > math.MaxInt {
			return s, false
		}
		dims[k] = int(n)
	}
	s, err := shape.New(dims[:len(e.dims)]...)
	return s, err == nil
}

func (s stored) view() (view.Tensor, error) {
	if dims, typed := s.shape(); typed {
		return s.shard.file.Tensor(s.offset(), s.kind.dtype, dims.Dims()...)
	}
	return s.shard.file.Tensor(s.offset(), dtype.U8, int(s.end-s.begin))
}

// Close closes every file as [mapped.File.Close] does, which makes the views from [Checkpoint.Tensor] stale. What
// [Checkpoint.Load] returned lives on. Closing again, or closing nil, does nothing.
func (c *Checkpoint) Close() error {
	if c == nil {
		return nil
	}
	var errs []error
	for _, s := range c.shards {
		errs = append(errs, s.file.Close())
	}
	return errors.Join(errs...)
}
