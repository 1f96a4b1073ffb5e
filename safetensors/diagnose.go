package safetensors

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
)

const (
	downloadAgain = "download it again"
	downloadRaw   = "download the raw file, with a token if the model is gated"
	convertPickle = "convert it in Python: safetensors.torch.save_file(torch.load(path, weights_only=True), out)"
	byteOrderMark = "\xEF\xBB\xBF"
)

// formatError matches ErrFormat without repeating its words.
type formatError string

func (e formatError) Error() string      { return string(e) }
func (formatError) Is(target error) bool { return target == ErrFormat }

func malformed(format string, args ...any) error { return formatError(fmt.Sprintf(format, args...)) }

// lookalikes are the files that turn up in place of a checkpoint, by how they start.
var lookalikes = []struct {
	starts []string
	advice string
}{
	{[]string{"version https://git-lfs", "version https://hawser"},
		"it is a Git LFS pointer, not the weights; run `git lfs pull` in its repository"},
	{[]string{"<"}, "it is a web page (HTML) or a server's error, not the weights; " + downloadRaw},
	{[]string{"PK\x03\x04"}, "it is a zip archive, such as a pickle checkpoint from torch.save; " + convertPickle},
	{[]string{"\x80\x02", "\x80\x03", "\x80\x04", "\x80\x05"}, "it is a pickle checkpoint; " + convertPickle},
	{[]string{"GGUF"}, "it is a GGUF file, which is another format; download the model's safetensors files"},
	{[]string{"\x1F\x8B", "\x28\xB5\x2F\xFD"}, "it is compressed with gzip or zstd; decompress it first"},
	{[]string{"\xFF\xFE", "\xFE\xFF", "{\x00", "\x00{"}, "it is UTF-16 text; a shard index must be saved as UTF-8"},
	{[]string{"{"}, "it is JSON text, such as a server's error, not the weights; " + downloadRaw},
}

// trimText drops what an editor may put before the first character of a text file.
func trimText(start []byte) []byte {
	return bytes.TrimLeft(bytes.TrimPrefix(start, []byte(byteOrderMark)), " \t\r\n")
}

// lookalike returns the advice for a file that starts as another kind does, or "".
func lookalike(start []byte) string {
	for _, other := range lookalikes {
		for _, prefix := range other.starts {
			if bytes.HasPrefix(trimText(start), []byte(prefix)) {
				return other.advice
			}
		}
	}
	return ""
}

// startsWithHeader also rules out a zip archive or a pickle whose first bytes happen to be a length within the limit.
func startsWithHeader(start []byte) bool {
	if !hasHeaderLength(start) {
		return false
	}
	text := trimText(start[lengthSize:])
	return len(text) == 0 || text[0] == '{' || lookalike(start) == ""
}

// diagnose gives the likely cause and the remedy for a file that does not start with a header's length.
func diagnose(start []byte) error {
	if len(start) == 0 {
		return malformed("it is empty; %s", downloadAgain)
	}
	// This comes first, since a length may start with the bytes of any lookalike. The eighth byte of a text file is never zero.
	if len(start) > lengthSize && !hasHeaderLength(start) && start[lengthSize-1] == 0 && start[lengthSize] == '{' {
		return malformed("its header is too large: %d bytes, and the format's limit is %d; %s, or save it in more shards",
			binary.LittleEndian.Uint64(start), maxHeader, downloadAgain)
	}
	switch advice := lookalike(start); {
	case advice != "":
		return formatError(advice)
	case len(start) < lengthSize:
		return malformed("it is truncated, at %d bytes; %s", len(start), downloadAgain)
	case len(bytes.Trim(start, "\x00")) == 0:
		return malformed("it starts with zeros, as an unfinished download does; %s", downloadAgain)
	case !slices.ContainsFunc(trimText(start), isNotText):
		return malformed("it is text, such as a server's error, not the weights: %s; check the path, or %s", quote(string(start)), downloadRaw)
	}
	return malformed("it is not a safetensors file: it starts with %q, not with a header's length of 2 to %d bytes; check the path, or %s",
		start[:min(len(start), 40)], maxHeader, downloadAgain)
}

// isNotText reports whether b is neither printable ASCII nor white space.
func isNotText(b byte) bool { return b > '~' || b < ' ' && b != '\t' && b != '\r' && b != '\n' }
