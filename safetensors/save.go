package safetensors

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/tensormem/tensormem/mapped"
	"github.com/tensormem/tensormem/view"
)

// SaveOption changes [Save].
type SaveOption func(*saving)

// WithContext lets ctx cancel a save, which then leaves the old checkpoint as it was.
func WithContext(ctx context.Context) SaveOption { return func(s *saving) { s.ctx = ctx } }

// ShardSize saves in shards that hold at most size bytes of tensors. A larger tensor gets a shard of its own.
//
// For the path dir/model.safetensors they are dir/model-00001-of-00003.safetensors and so on, with the index
// dir/model.safetensors.index.json. If those names are taken they start with model.1, so that the old model stays whole until
// the new index is in place. Then its shards are removed, and so is a single file at the path.
func ShardSize(size int64) SaveOption { return func(s *saving) { s.sharded, s.shardSize = true, size } }

// saving is the state of one Save.
type saving struct {
	ctx       context.Context
	sharded   bool
	shardSize int64
	path      string
	metadata  map[string]string
}

// Save writes the elements of each tensor, whatever its layout, with metadata that may be nil. Tensors may be on any open
// device; they pass through 16 MiB of host memory.
//
// It writes a temporary file in the same folder, syncs it and renames it, so that after an error or a crash the old file is
// whole. The tensors may be views of the file that is being replaced, except on Windows. A link at path is replaced, and its
// target is left alone.
func Save(path string, tensors map[string]view.Tensor, metadata map[string]string, options ...SaveOption) error {
	s := saving{ctx: context.Background(), path: path, metadata: metadata}
	for _, option := range options {
		if option != nil {
			option(&s)
		}
	}
	if err := s.save(tensors); err != nil {
		return fmt.Errorf("safetensors: save %q: %w", path, err)
	}
	return nil
}

func (s *saving) save(tensors map[string]view.Tensor) error {
	if err := s.check(); err != nil {
		return err
	}
	list := make([]*named, len(tensors))
	for k, name := range slices.Sorted(maps.Keys(tensors)) {
		list[k] = &named{name, tensors[name]}
		if err := list[k].check(); err != nil {
			return fmt.Errorf("tensor %s: %w", quote(name), err)
		}
	}
	if s.sharded && len(list) > 0 {
		return s.saveShards(list)
	}
	file, err := layOut(list, s.metadata)
	if err != nil {
		return err
	}
	return replaceFile(s.ctx, s.path, file.write)
}

func (s *saving) check() error {
	switch {
	case s.ctx == nil:
		return fmt.Errorf("the context is nil: %w", view.ErrInvalid)
	case s.sharded && s.shardSize <= 0:
		return fmt.Errorf("the shard size is %d: %w", s.shardSize, view.ErrInvalid)
	}
	for key, value := range s.metadata {
		if !utf8.ValidString(key) || !utf8.ValidString(value) {
			return fmt.Errorf("metadata %s is not UTF-8: %w", quote(key), view.ErrInvalid)
		}
	}
	_, name := filepath.Split(s.path)
	if info, err := os.Stat(s.path); name == "" || err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("it is a folder, a pipe or a device; name a file, such as %s: %w", usualName, fs.ErrInvalid)
	}
	if s.sharded && (!utf8.ValidString(name) || strings.Contains(name, `\`)) {
		return fmt.Errorf("an index cannot name files whose names have a backslash or are not UTF-8: %w", fs.ErrInvalid)
	}
	return nil
}

// split divides tensors into shards, in order.
func (s *saving) split(tensors []*named) (shards []*contents, err error) {
	for len(tensors) > 0 {
		n, room := 1, s.shardSize-int64(tensors[0].Size())
		for ; n < len(tensors) && int64(tensors[n].Size()) <= room; n++ {
			room -= int64(tensors[n].Size())
		}
		shard, err := layOut(tensors[:n], s.metadata)
		if err != nil {
			return nil, err
		}
		shards, tensors = append(shards, shard), tensors[n:]
	}
	return shards, nil
}

// stem is the file's name without its suffix.
func (s *saving) stem() string { return strings.TrimSuffix(filepath.Base(s.path), fileSuffix) }

// unusedNames returns names for count shards that no file has, and that are not in the sorted list old.
func (s *saving) unusedNames(count int, old []string) []string {
	taken := func(name string) bool {
		_, listed := slices.BinarySearch(old, name)
		_, err := os.Lstat(beside(s.path, name))
		return listed || err == nil
	}
	names := make([]string, count)
	for attempt, stem := 1, s.stem(); ; attempt++ {
		for k := range names {
			names[k] = fmt.Sprintf("%s-%05d-of-%05d%s", stem, k+1, count, fileSuffix)
		}
		if !slices.ContainsFunc(names, taken) {
			return names
		}
		stem = fmt.Sprintf("%s.%d", s.stem(), attempt)
	}
}

// oldShards lists the files that an existing index names, if their names are such as Save gives. Others may belong to
// another model too.
func (s *saving) oldShards() []string {
	file, err := mapped.Open(s.path + indexSuffix)
	if err != nil {
		return nil
	}
	defer file.Close()
	x, err := readIndex(file)
	if err != nil {
		return nil
	}
	ours := regexp.MustCompile(`^` + regexp.QuoteMeta(s.stem()) + `(\.\d+)?-\d+-of-\d+\.safetensors$`)
	return slices.DeleteFunc(x.files(), func(name string) bool { return !ours.MatchString(name) })
}

// saveShards writes the shards under new names and then replaces the index, which is the one step that changes the model.
func (s *saving) saveShards(tensors []*named) error {
	shards, err := s.split(tensors)
	if err != nil {
		return err
	}
	// An old index may name files that are gone. New shards under those names would mix two models.
	old := s.oldShards()
	names := s.unusedNames(len(shards), old)
	var x struct {
		Metadata struct {
			TotalSize int64 `json:"total_size"`
		} `json:"metadata"`
		index
	}
	x.WeightMap = make(map[string]string, len(tensors))
	for k, shard := range shards {
		if err := replaceFile(s.ctx, beside(s.path, names[k]), shard.write); err != nil {
			return errors.Join(err, s.remove(names[:k]))
		}
		for _, t := range shard.tensors {
			x.WeightMap[t.name] = names[k]
			x.Metadata.TotalSize += int64(t.Size())
		}
	}
	err = replaceFile(s.ctx, s.path+indexSuffix, func(_ context.Context, w io.Writer) error {
		encoder := json.NewEncoder(w)
		encoder.SetIndent("", "  ")
		return encoder.Encode(x)
	})
	if err != nil {
		return errors.Join(err, s.remove(names))
	}
	// Readers prefer a single file to an index, so an old one would hide the new model.
	if err := s.remove(append([]string{filepath.Base(s.path)}, old...)); err != nil {
		return fmt.Errorf("the new model is saved, but the old one is not removed: %w", err)
	}
	return nil
}

// remove removes those of the named files in the checkpoint's folder that exist.
func (s *saving) remove(names []string) error {
	var errs []error
	for _, name := range names {
		if err := os.Remove(beside(s.path, name)); !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, err)
		}
	}
	syncFolder(s.path)
	return errors.Join(errs...)
}
