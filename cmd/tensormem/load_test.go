package main

import (
	"io"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/hostdev"
	"github.com/tensormem/tensormem/safetensors"
	"github.com/tensormem/tensormem/view"
)

const hostile = "\x1b]0;title\x07\r\t\u202e"

func checkpoint(t *testing.T) string {
	t.Helper()
	folder := t.TempDir()
	nibbles := view.Must(view.Must(view.Of([]uint8{1, 2, 3}, 3)).Tensor().Reinterpret(dtype.F4E2M1))
	require.NoError(t, safetensors.Save(filepath.Join(folder, "model.safetensors"), map[string]view.Tensor{
		"big":   view.Must(view.Must(view.Of([]float32{1.5}, 1, 1)).Broadcast(2100, 1024)).Tensor(),
		"empty": view.Must(view.Of([]int8{}, 0, 2)).Tensor(),
		"fp4":   view.Must(nibbles.Reshape(2, 3)),
		hostile: view.Must(view.Of([]bool{true})).Tensor(),
	}, map[string]string{hostile: hostile}, safetensors.ShardSize(1<<20)))
	return folder
}

func TestLoadAndVerify(t *testing.T) {
	got := call("load", checkpoint(t), "-device", "emulated", "-verify")
	require.Zero(t, got.status, got.stderr)
	require.Regexp(t, `(?s)4 tensors, 8.2 MiB, in 3 files.*Loaded +8.2 MiB in .* GB/s.*Verified.*not a GPU's`, got.stdout)
	require.Regexp(t, `Loading +\[#+\] 100% .*GB/s\n(.*\n)*Verifying \[#+\] 100%`, got.stderr)
	require.NotContains(t, got.stderr, "\r")
}

func TestListKeepsNamesText(t *testing.T) {
	got := call("load", "-list", checkpoint(t))
	require.Zero(t, got.status, got.stderr)
	require.Regexp(t, `F32 +\[2100,1024\] +8.2 MiB +big\n`, got.stdout)
	require.Equal(t, 3, strings.Count(got.stdout, `"\x1b]0;title\a\r\t\u202e"`))
	require.NotRegexp(t, `[\x00-\x09\x0b-\x1f\x{202e}]|Device`, got.stdout)
}

func TestLoadRefusals(t *testing.T) {
	got := call("load", write(t, "model.safetensors", []byte("version https://git-lfs.github.com/spec/v1\n")))
	require.Equal(t, exitFailure, got.status)
	require.Contains(t, got.stderr, "git lfs pull")
	require.Equal(t, exitUsage, call("load").status)
	require.Equal(t, exitUsage, call("load", "a", "b").status)
}

func TestVerifyFindsOneWrongByte(t *testing.T) {
	dev, c := view.Must(hostdev.OpenEmulated()), view.Must(safetensors.Open(checkpoint(t)))
	defer dev.Close()
	defer c.Close()
	weights := view.Must(c.Load(t.Context(), dev, safetensors.LoadOptions{}))
	last := view.Must(weights["big"].Window(2100*1024-1, 1))
	require.NoError(t, hostdev.Upload(view.Must(dev.NewStream()), last, view.Must(view.Of([]float32{-1.5}, 1))))
	err := verifyAll(dev, view.Must(describeAll(c)), weights, io.Discard)
	require.EqualError(t, err, `verify tensor "big": its byte 8601599 is 0xbf on the device, and 0x3f in the file`)
}

func TestProgressBarRedrawsOnATerminal(t *testing.T) {
	var screen strings.Builder
	bar := &progressBar{w: &screen, label: "Loading", terminal: true}
	bar.show(512, 1024)
	bar.show(1024, 1024)
	bar.finish()
	require.Regexp(t, `^\rLoading +\[#{12} {12}\]  50%  512 B of 1.0 KiB[^\n]*\rLoading +\[#{24}\] 100%[^\n]*\n$`, screen.String())
}
