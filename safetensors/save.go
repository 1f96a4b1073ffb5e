package safetensors

import (
	"context"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/tensormem/tensormem/view"
)

// SaveOption changes [Save].
type SaveOption func(*saving)

// WithContext lets ctx cancel a save, which then leaves the old checkpoint as it was.
func WithContext(ctx context.Context) SaveOption { return func(s *saving) { s.ctx = ctx } }

// ShardSize saves in shards that hold at most size bytes of tensors. A larger tensor gets a shard of its own.
//
// For the path dir/model.safetensors they are dir/model-00001-of-00003.safetensors and so on, with the index
// dir/model.safetensors.index.json, whose path may be given instead. If those names are taken they start with model.1, so that
// the old model stays whole until the new index is in place. Then its shards are removed, and so is dir/model.safetensors.
func ShardSize(size int64) SaveOption { return func(s *saving) { s.sharded, s.shardSize = true, size } }

// saving is the state of one Save.
type saving struct {
	ctx       context.Context
	sharded   bool
	shardSize int64
	path      string // of the single file, also when shards take its place
	metadata  map[string]string
}

// Save writes the elements of each tensor, whatever its layout, with metadata that may be nil. Tensors may be on any open
// device; they pass through 16 MiB of host memory.
//
// It writes a temporary file in the same folder, syncs it and renames it, so that after an error or a crash the old file is
// whole. The tensors may be views of the file that is being replaced, except on Windows. A link at path is replaced, and its
// target is left alone. The new files have the permissions of those that they replace.
func Save(path string, tensors map[string]view.Tensor, metadata map[string]string, options ...SaveOption) error {
	s := saving{ctx: context.Background(), path: path, metadata: metadata}
	for _, option := range options {
		if option != nil {
			option(&s)
		}
	}
	if s.sharded {
		s.path = strings.TrimSuffix(path, indexSuffix)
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
	if err == nil {
		err = replaceFile(s.ctx, s.path, s.oldMode(), file.write)
	}
	if err == nil && s.sharded { // an index of no tensors names no shard, and would lose the metadata
		err = s.removeOld(filepath.Base(s.path)+indexSuffix, s.oldShards())
	}
	return err
}

func (s *saving) check() error {
	switch {
	case s.ctx == nil:
		return fmt.Errorf("the context is nil: %w", view.ErrInvalid)
	case s.sharded && s.shardSize <= 0:
		return fmt.Errorf("the shard size is %d: %w", s.shardSize, view.ErrInvalid)
	case strings.HasSuffix(s.path, indexSuffix):
		return fmt.Errorf("that is the name of a shard index; pass ShardSize, or name a file, such as %s: %w", usualName, fs.ErrInvalid)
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

// oldMode returns the permissions of the checkpoint that is being replaced, whole or in shards, or 0 if there is none.
func (s *saving) oldMode() fs.FileMode {
	info, err := os.Stat(s.path)
	if err == nil {
		return info.Mode().Perm()
	}
	for _, name := range append(s.oldShards(), filepath.Base(s.path)+indexSuffix) {
		if info, err = os.Stat(beside(s.path, name)); err == nil {
			return info.Mode().Perm()
		}
	}
	return 0
}
