package safetensors

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/bits"
	"slices"
)

// A file is a little-endian length, that many bytes of JSON, and the tensors' data.
const (
	lengthSize  = 8
	maxHeader   = 100_000_000 // bytes; the format's limit
	metadataKey = "__metadata__"
)

// header is a file's checked table of contents.
type header struct {
	dataStart int64    // bytes from the start of the file
	entries   []*entry // in the order of their data
	metadata  map[string]string
}

// entry describes one tensor.
type entry struct {
	name       string
	kind       *fileType
	dims       []uint64
	begin, end uint64 // bytes from the start of the data
}

// readHeader reads and checks the header of a file of size bytes.
func readHeader(file io.ReaderAt, size int64) (*header, error) {
	start, err := readStart(file, size)
	if err != nil {
		return nil, err
	}
	if !startsWithHeader(start) {
		return nil, diagnose(start)
	}
	length := int64(binary.LittleEndian.Uint64(start))
	h := &header{dataStart: lengthSize + length}
	if h.dataStart > size {
		return nil, malformed("it is truncated: the header alone takes %d bytes, and the file has %d; %s", h.dataStart, size, downloadAgain)
	}
	text := make([]byte, length)
	if n, err := file.ReadAt(text, lengthSize); n < len(text) {
		return nil, err
	}
	if err := h.parse(text); err != nil {
		if length == 0 {
			return nil, diagnose(start)
		}
		return nil, malformed("its header is damaged: %v; %s", err, downloadAgain)
	}
	need, err := h.checkOffsets()
	switch have := uint64(size - h.dataStart); {
	case err != nil:
		return nil, malformed("its header is inconsistent: %v; save it again from its source", err)
	case have < need:
		return nil, malformed("it is truncated: its tensors take %d bytes, and %d follow the header; %s", need, have, downloadAgain)
	case have > need:
		return nil, malformed("%d bytes follow its last tensor, which the format forbids; %s", have-need, downloadAgain)
	}
	return h, nil
}

// readStart returns enough of a file to tell what kind it is.
func readStart(file io.ReaderAt, size int64) ([]byte, error) {
	start := make([]byte, min(size, 256))
	if n, err := file.ReadAt(start, 0); n < len(start) {
		return nil, err
	}
	return start, nil
}

// hasHeaderLength is false for any text file, since a length within the limit has four zero bytes.
func hasHeaderLength(start []byte) bool {
	return len(start) >= lengthSize && binary.LittleEndian.Uint64(start) <= maxHeader
}

// parse follows the official reader, in which the last of two tensors with one name wins.
func (h *header) parse(text []byte) error {
	t, err := newTokens(text)
	if err != nil {
		return err
	}
	first, err := t.next()
	if err != nil {
		return err
	}
	byName := map[string]*entry{}
	err = t.object(first, func(name string, first json.Token) error {
		if name == metadataKey {
			return h.parseMetadata(t, first)
		}
		e := &entry{name: name}
		byName[name] = e
		if err := e.parse(t, first); err != nil {
			return fmt.Errorf("tensor %s: %w", quote(name), err)
		}
		return nil
	})
	if err != nil {
		return err
	}
	h.entries = slices.SortedFunc(maps.Values(byName), func(a, b *entry) int {
		if a.begin != b.begin {
			return cmp.Compare(a.begin, b.begin)
		}
		return cmp.Or(cmp.Compare(a.end, b.end), cmp.Compare(a.name, b.name))
	})
	return t.end()
}

func (h *header) parseMetadata(t tokens, first json.Token) error {
	if h.metadata != nil {
		return errors.New(metadataKey + " is given twice")
	}
	h.metadata = map[string]string{}
	if first == nil {
		return nil
	}
	err := t.object(first, func(key string, token json.Token) error {
		value, ok := token.(string)
		if !ok {
			return fmt.Errorf("key %s: %w", quote(key), unexpected(token, "a string"))
		}
		h.metadata[key] = value
		return nil
	})
	if err != nil {
		return fmt.Errorf("%s: %w", metadataKey, err)
	}
	return nil
}

// entryFields are the keys that an entry must have. The official reader also takes their values as an array, in this order.
var entryFields = [...]string{"dtype", "shape", "data_offsets"}

func (e *entry) parse(t tokens, first json.Token) (err error) {
	var seen [len(entryFields)]bool
	field := func(key string, first json.Token) error {
		k := slices.Index(entryFields[:], key)
		if k < 0 {
			return t.skip(first, 2)
		}
		if seen[k] {
			return fmt.Errorf("%s is given twice", key)
		}
		seen[k] = true
		if err := e.parseField(t, key, first); err != nil {
			return fmt.Errorf("%s: %w", key, err)
		}
		return nil
	}
	if first == json.Delim('[') {
		err = t.array(first, func(first json.Token) error {
			if k := slices.Index(seen[:], false); k >= 0 {
				return field(entryFields[k], first)
			}
			return unexpected(first, "the end of the entry")
		})
	} else {
		err = t.object(first, field)
	}
	if k := slices.Index(seen[:], false); err == nil && k >= 0 {
		return fmt.Errorf("%s is missing", entryFields[k])
	}
	return err
}

func (e *entry) parseField(t tokens, key string, first json.Token) (err error) {
	switch key {
	case "dtype":
		return e.parseDType(t, first)
	case "shape":
		e.dims, err = t.counts(first)
		return err
	}
	offsets, err := t.counts(first)
	if err != nil {
		return err
	}
	if len(offsets) != 2 {
		return fmt.Errorf("found %d numbers, not 2", len(offsets))
	}
	e.begin, e.end = offsets[0], offsets[1]
	return nil
}

// parseDType takes "F32", and as the official reader does, {"F32":null}.
func (e *entry) parseDType(t tokens, token json.Token) error {
	if token == json.Delim('{') {
		err := t.object(token, func(key string, value json.Token) error {
			if value != nil || token != json.Delim('{') {
				return unexpected(json.Delim('{'), "a string")
			}
			token = key
			return nil
		})
		if err != nil {
			return err
		}
	}
	name, _ := token.(string)
	if e.kind = typeNamed(name); e.kind == nil {
		return unexpected(token, "a dtype of safetensors 0.8")
	}
	return nil
}

// checkOffsets fails unless the tensors cover the data with no hole or overlap. It returns the size of the data.
func (h *header) checkOffsets() (size uint64, err error) {
	for _, e := range h.entries {
		need, err := e.size()
		switch {
		case err != nil:
			return 0, fmt.Errorf("tensor %s: %w", quote(e.name), err)
		case e.begin > size:
			return 0, fmt.Errorf("bytes %d to %d, before tensor %s, belong to no tensor", size, e.begin, quote(e.name))
		case e.begin < size:
			return 0, fmt.Errorf("tensor %s starts at byte %d, inside another that ends at %d", quote(e.name), e.begin, size)
		case e.end < e.begin || e.end-e.begin != need:
			return 0, fmt.Errorf("tensor %s lies from byte %d to %d, and its dtype and shape take %d bytes", quote(e.name), e.begin, e.end, need)
		}
		size = e.end
	}
	return size, nil
}

// size is the number of bytes that the dtype and shape take.
func (e *entry) size() (uint64, error) {
	var overflow, carry uint64
	n := uint64(1)
	for _, dim := range e.dims {
		carry, n = bits.Mul64(n, dim)
		overflow |= carry
	}
	carry, size := bits.Mul64(n, e.kind.bits)
	if overflow|carry != 0 {
		return 0, errors.New("its size overflows 64 bits")
	}
	if size%8 != 0 {
		return 0, fmt.Errorf("%d elements of %s end inside a byte", n, e.kind.name)
	}
	return size / 8, nil
}
