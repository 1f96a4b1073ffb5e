package main

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/nlpodyssey/safetensors"
)

// maxHeader is the format's limit, in bytes.
const maxHeader = 100_000_000

const convert = "convert it with safetensors.torch.save_file"

// lookalikes are the files that turn up in place of a safetensors file, by how they start.
var lookalikes = []struct{ start, advice string }{
	{"version https://git-lfs", "it is a Git LFS pointer, not the weights: run `git lfs pull`"},
	{"PK\x03\x04", "it is a zip archive, such as a pickle checkpoint from torch.save: " + convert},
	{"\x80\x02", "it is a pickle checkpoint: " + convert},
	{"\x80\x03", "it is a pickle checkpoint: " + convert},
	{"\x80\x04", "it is a pickle checkpoint: " + convert},
	{"\x80\x05", "it is a pickle checkpoint: " + convert},
	{"GGUF", "it is a GGUF file, which is another format"},
	{"<", "it is a web page or a server's error, not the weights: download the raw file"},
	{"{", "it is JSON, such as the index of a sharded model: pass one of the .safetensors files"},
}

// explain turns the parser's refusal into the likely cause and its remedy.
func explain(file []byte, refusal error) error {
	if len(file) == 0 {
		return errors.New("it is empty: download it again")
	}
	if len(file) < prefix {
		return fmt.Errorf("it is truncated, at %d bytes: download it again", len(file))
	}
	// A real header's length may start with the same bytes as a lookalike, so that comes second.
	length, rest := binary.LittleEndian.Uint64(file), file[prefix:]
	if length > maxHeader || len(rest) > 0 && rest[0] != '{' {
		for _, other := range lookalikes {
			if bytes.HasPrefix(file, []byte(other.start)) {
				return errors.New(other.advice)
			}
		}
		return fmt.Errorf("it is not a safetensors file: it starts with %q", file[:min(len(file), 16)])
	}
	if length > uint64(len(rest)) {
		return fmt.Errorf("it is truncated: the header alone takes %d bytes, and the file has %d: download it again", prefix+length, len(file))
	}

	var entries map[string]json.RawMessage
	_ = json.Unmarshal(rest[:length], &entries) // the refusal says what is wrong with bad JSON
	delete(entries, "__metadata__")
	var need uint64
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		var entry struct {
			DType   string    `json:"dtype"`
			Offsets [2]uint64 `json:"data_offsets"`
		}
		if json.Unmarshal(entries[name], &entry) != nil || entry.DType == "" {
			continue
		}
		if _, err := safetensors.ParseDType(entry.DType); err != nil {
			return fmt.Errorf("tensor %q has dtype %q, and this example's parser reads no fp8, fp4 or complex types: save it as BF16 or F32",
				name, entry.DType)
		}
		need = max(need, entry.Offsets[1])
	}
	switch have := uint64(len(rest)) - length; {
	case have < need:
		return fmt.Errorf("it is truncated: its tensors take %d bytes, and %d follow the header: download it again", need, have)
	case have > need && need > 0:
		return fmt.Errorf("%d bytes follow its last tensor, which the format forbids: download it again", have-need)
	}
	return fmt.Errorf("its header is damaged: %w", refusal)
}
