package main

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensormem/tensormem/hostdev"
	"github.com/tensormem/tensormem/view"
)

func command(args ...string) (status int, stdout, stderr string) {
	var out, errs strings.Builder
	status = run(args, &out, &errs)
	return status, out.String(), errs.String()
}

func write(t *testing.T, contents string) string {
	path := filepath.Join(t.TempDir(), "model.safetensors")
	require.NoError(t, os.WriteFile(path, []byte(contents), 0o600))
	return path
}

func withHeader(header, data string) string {
	return string(binary.LittleEndian.AppendUint64(nil, uint64(len(header)))) + header + data
}

const (
	header  = `{"a\u001b[2J\n":{"dtype":"F32","shape":[2],"data_offsets":[0,8]}}`
	payload = "01234567"
)

func requireRefusal(t *testing.T, path, want string) {
	t.Helper()
	status, stdout, stderr := command("-emulated", path)
	require.Equal(t, 1, status)
	require.Empty(t, stdout)
	require.Contains(t, stderr, want)
	require.NotContains(t, stderr, "\x1b")
	require.Equal(t, 1, strings.Count(stderr, "\n"), stderr)
}

func TestListing(t *testing.T) {
	status, stdout, stderr := command("-emulated", write(t, withHeader(header, payload)))
	require.Zero(t, status, stderr)
	require.True(t, strings.HasPrefix(stdout, `"a\x1b[2J\n" float32[2]`+"\n1 tensor, 8 B, on "), stdout)
	require.Equal(t, "\rloading 8 B: 100%\n", stderr)

	status, stdout, stderr = command("-emulated", write(t, withHeader("{}", "")))
	require.Zero(t, status, stderr)
	require.Contains(t, stdout, "0 tensors")

	status, _, stderr = command()
	require.Equal(t, 2, status)
	require.Contains(t, stderr, "usage")
}

func TestBadFiles(t *testing.T) {
	good := withHeader(header, payload)
	for size := 1; size < len(good); size++ {
		requireRefusal(t, write(t, good[:size]), "truncated")
	}
	changed := func(from, to string) string { return withHeader(strings.Replace(header, from, to, 1), payload) }
	likePickle := withHeader(header+strings.Repeat(" ", 0x280-len(header)), payload)
	for _, c := range [][2]string{
		{"", "empty"},
		{"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n", "git lfs pull"},
		{"<!doctype html><html>", "web page"},
		{"{\n  \"metadata\": {}}", "sharded"},
		{"GGUF\x03\x00\x00\x00\x01", "GGUF"},
		{"\x1b[2J and more text", "not a safetensors file"},
		{likePickle[:100], "truncated"},
		{good + "\n", "follow its last tensor"},
		{changed("F32", `F8_E5M2\u001b`), "fp8"},
		{changed("[2]", "[3]"), "damaged"},
		{changed("[2]", "[-2]"), "damaged"},
		{changed("}}", "}"), "damaged"},
		{changed("[2]", "[1,1,1,1,1,1,1,1,1,1,1,1,2]"), "13"},
		{withHeader(`{"a":{"dtype":"U8","shape":[0,18446744073709551615],"data_offsets":[0,0]}}`, ""), "too large"},
	} {
		requireRefusal(t, write(t, c[0]), c[1])
	}
	requireRefusal(t, t.TempDir(), "directory")
}

func TestFilesFromPython(t *testing.T) {
	environment, dir := os.Getenv("TENSORMEM_PYTHON_PREFIX"), t.TempDir()
	if environment == "" {
		t.Skip("`make interop-safetensors` installs the Python packages, and runs this")
	}
	python := exec.Command(filepath.Join(environment, "bin", "python"), "-B", "-s", "testdata/write.py", dir)
	python.Stderr = os.Stderr
	var want map[string]string
	require.NoError(t, json.Unmarshal(view.Must(python.Output()), &want))

	file, weights, err := openWeights(filepath.Join(dir, "model.safetensors"))
	require.NoError(t, err)
	dev := view.Must(hostdev.OpenEmulated())
	defer dev.Close()
	loaded := view.Must(upload(dev, weights, io.Discard))
	require.NoError(t, file.Close())
	s, got := view.Must(dev.NewStream()), map[string]string{}
	for _, w := range loaded {
		data := make([]byte, w.tensor.Size())
		flat := view.Must(view.Must(view.Of(data, len(data))).Tensor().Reinterpret(w.tensor.DType()))
		require.NoError(t, hostdev.Download(s, flat, view.Must(w.tensor.Window(0, w.tensor.Len()))))
		got[w.name] = fmt.Sprintf("%s %s %x", w.tensor.DType(), w.tensor.Shape(), sha256.Sum256(data))
	}
	require.Equal(t, want, got)

	requireRefusal(t, filepath.Join(dir, "fp8.safetensors"), `tensor "w" has dtype "F8_E4M3"`)
	requireRefusal(t, filepath.Join(dir, "zip.pt"), "pickle")
	requireRefusal(t, filepath.Join(dir, "legacy.pt"), "pickle")
}
