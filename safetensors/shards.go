package safetensors

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/tensormem/tensormem/mapped"
	"github.com/tensormem/tensormem/shape"
)

// saveShards writes the shards under new names and then replaces the index, which is the one step that changes the model.
func (s *saving) saveShards(tensors []*named) error {
	shards, err := s.split(tensors)
	if err != nil {
		return err
	}
	mode, old := s.oldMode(), s.oldShards()
	names, err := s.claimNames(len(shards), old)
	if err != nil {
		return err
	}
	text, err := encodeIndex(shards, names)
	for k := 0; k < len(shards) && err == nil; k++ {
		err = replaceFile(s.ctx, beside(s.path, names[k]), mode, shards[k].write)
	}
	if err == nil {
		old = s.oldShards() // another Save may have replaced the index meanwhile
		err = replaceFile(s.ctx, s.path+indexSuffix, mode, func(_ context.Context, w io.Writer) error {
			_, err := w.Write(text)
			return err
		})
	}
	if err != nil {
		return errors.Join(err, s.remove(names))
	}
	// Readers prefer a single file to an index, so an old one would hide the new model.
	return s.removeOld(filepath.Base(s.path), old)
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

// claimNames returns names for count shards that no file has. It also avoids the sorted list old: an old index may name files
// that are gone, and new shards under those names would mix two models. It creates the first shard, empty, so that a Save that
// runs at the same time takes other names.
func (s *saving) claimNames(count int, old []string) ([]string, error) {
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
			first, err := os.OpenFile(beside(s.path, names[0]), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
			if err == nil {
				_ = first.Close() // it has no data to lose
			}
			if !errors.Is(err, fs.ErrExist) {
				return names, err
			}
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

// encodeIndex returns the index of shards that have these names.
func encodeIndex(shards []*contents, names []string) ([]byte, error) {
	var x struct {
		Metadata struct {
			TotalSize int64 `json:"total_size"`
		} `json:"metadata"`
		index
	}
	x.WeightMap = map[string]string{}
	for k, shard := range shards {
		for _, t := range shard.tensors {
			x.WeightMap[t.name] = names[k]
			x.Metadata.TotalSize += int64(t.Size())
		}
	}
	text, err := json.MarshalIndent(x, "", "  ")
	if text = append(text, '\n'); len(text) > maxHeader {
		return nil, fmt.Errorf("the index would take %d bytes, and Open's limit is %d; shorten the tensors' names: %w",
			len(text), maxHeader, shape.ErrRange)
	}
	return text, err
}

// removeOld removes a model that has been replaced: first the file that readers look for, and then its shards.
func (s *saving) removeOld(first string, shards []string) error {
	if err := s.remove(append([]string{first}, shards...)); err != nil {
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
