package safetensors

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/tensormem/tensormem/mapped"
)

const (
	fileSuffix  = ".safetensors"
	indexSuffix = ".index.json"
	usualName   = "model" + fileSuffix
)

// shardName matches such names as model-00001-of-00006.safetensors, and captures the stem and the count.
var shardName = regexp.MustCompile(`^(.*)-\d{5,}-of-(\d{5,})\.safetensors$`)

// index is the JSON file that ties shards together.
type index struct {
	// WeightMap gives each tensor's file, relative to the index's folder.
	WeightMap map[string]string `json:"weight_map"`
}

// readIndex reads and checks an index. It is held to the limit of a header.
func readIndex(file *mapped.File) (*index, error) {
	if file.Size() > maxHeader {
		return nil, malformed("it is too large for a shard index: %d bytes, and the limit is %d", file.Size(), maxHeader)
	}
	text := make([]byte, file.Size())
	if _, err := file.ReadAt(text, 0); err != nil {
		return nil, err
	}
	return parseIndex(text)
}

func parseIndex(text []byte) (*index, error) {
	if !utf8.Valid(text) || slices.Contains(text, 0) {
		return nil, malformed("it is not UTF-8 text; a shard index must be saved as UTF-8")
	}
	x := new(index)
	text = bytes.TrimPrefix(text, []byte(byteOrderMark))
	if err := json.Unmarshal(text, x); err != nil {
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			err = fmt.Errorf("line %d is not JSON: %w", 1+bytes.Count(text[:max(syntax.Offset-1, 0)], []byte("\n")), err)
		}
		return nil, malformed("it is a truncated or damaged shard index: %.200v; %s", err, downloadAgain)
	}
	if x.WeightMap == nil {
		return nil, malformed("it is JSON with no weight_map, such as a configuration or a server's error: %s; "+
			"open the model's folder, or download the raw file", quote(string(trimText(text))))
	}
	for name, file := range x.WeightMap {
		// A backslash is refused everywhere, so that an index means the same on every system.
		if !filepath.IsLocal(file) || strings.Contains(file, `\`) {
			return nil, malformed("it puts tensor %s in %s, which is outside the index's folder; shards must lie in that folder, or be linked from it",
				quote(name), quote(file))
		}
		x.WeightMap[name] = filepath.Clean(file)
	}
	return x, nil
}

// files lists the shards, sorted.
func (x *index) files() []string {
	var files []string
	seen := map[string]bool{}
	for _, file := range x.WeightMap {
		if !seen[file] {
			seen[file], files = true, append(files, file)
		}
	}
	slices.Sort(files)
	return files
}

// beside returns the path of name in the folder of path. filepath.Join would drop "link/..", which changes the folder.
func beside(path, name string) string {
	folder, _ := filepath.Split(path)
	return folder + name
}

// locate returns the file or the index that path stands for.
func locate(path string) (string, error) {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		if _, err := os.Stat(path + indexSuffix); err == nil {
			return path + indexSuffix, nil // Save made shards for this path
		}
	}
	if err != nil || !info.IsDir() {
		return path, nil // opening it reports the error
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return "", err
	}
	name, err := chooseInFolder(entries)
	return strings.TrimSuffix(path, string(filepath.Separator)) + string(filepath.Separator) + name, err
}

// chooseInFolder prefers the names that transformers looks for, in its order, and otherwise takes the only checkpoint there.
func chooseInFolder(entries []fs.DirEntry) (string, error) {
	var models, shards, pickles []string
	for _, entry := range entries {
		switch name := entry.Name(); {
		case strings.HasPrefix(name, "."), entry.IsDir(): // macOS leaves a "._model.safetensors" on other file systems
		case shardName.MatchString(name):
			shards = append(shards, name)
		case strings.HasSuffix(name, fileSuffix), strings.HasSuffix(name, fileSuffix+indexSuffix):
			models = append(models, name)
		case slices.Contains([]string{".bin", ".pt", ".pth", ".ckpt"}, filepath.Ext(name)):
			pickles = append(pickles, name)
		}
	}
	for _, name := range []string{usualName, usualName + indexSuffix} {
		if slices.Contains(models, name) {
			return name, nil
		}
	}
	switch {
	case len(shards) == 1 && len(models) == 0 && strings.TrimLeft(shardName.FindStringSubmatch(shards[0])[2], "0") == "1":
		return shards[0], nil
	case len(shards) > 0 && !slices.ContainsFunc(models, func(name string) bool { return strings.HasSuffix(name, indexSuffix) }):
		missing := shardName.FindStringSubmatch(shards[0])[1] + fileSuffix + indexSuffix
		return "", fmt.Errorf("the folder has shards, but their index %q is missing; download it too: %w", missing, fs.ErrNotExist)
	case len(models) == 1:
		return models[0], nil
	case len(models) > 1:
		return "", fmt.Errorf("the folder has %d checkpoints, such as %q; open one of them by name: %w",
			len(models), models[:min(len(models), 5)], fs.ErrInvalid)
	case len(pickles) > 0:
		return "", fmt.Errorf("the folder has no %s file, and %q is likely a pickle checkpoint; %s: %w", fileSuffix, pickles[0], convertPickle, fs.ErrNotExist)
	}
	return "", fmt.Errorf("the folder has no %s file; name the folder that holds the weights, which in a model cache is under snapshots: %w",
		fileSuffix, fs.ErrNotExist)
}
