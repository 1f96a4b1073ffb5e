package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tensormem/tensormem/internal/testing/childtest"

	"github.com/tensormem/tensormem/internal/testing/standin"
)

const asCommand = "TENSORMEM_TEST_AS_COMMAND"

func TestMain(m *testing.M) {
	if os.Getenv(asCommand) != "" {
		main()
	}
	os.Exit(m.Run())
}

type outcome struct {
	stdout, stderr string
	status         int
}

func call(args ...string) outcome {
	var stdout, stderr strings.Builder
	status := run(args, &stdout, &stderr)
	return outcome{stdout.String(), stderr.String(), status}
}

// start runs the command in a process of its own, since a process keeps the first driver that it loads.
func start(t *testing.T, env []string, args ...string) outcome {
	t.Helper()
	cmd := childtest.Process{Env: append(slices.Clip(env), asCommand+"=1")}.Command(t, args...)
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil {
		require.ErrorAs(t, err, new(*exec.ExitError))
	}
	return outcome{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

func write(t *testing.T, name string, data []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, data, 0o644))
	return path
}

func TestUsage(t *testing.T) {
	for _, c := range []struct {
		args   string
		status int
		want   string
	}{
		{"", exitUsage, "Commands:"},
		{"help", 0, "doctor"},
		{"--help", 0, "bench"},
		{"help demo", 0, "-memprofile file"},
		{"bench -h", 0, "-json"},
		{"doctor --help", 0, "Usage: tensormem doctor\n"},
		{"dmeo", exitUsage, `unknown command "dmeo"`},
		{"help dmeo", exitUsage, `unknown command "dmeo"`},
		{"doctor now", exitUsage, `unexpected argument "now"`},
		{"demo -fast", exitUsage, "not defined: -fast"},
		{"demo -requests 0", exitUsage, "-requests is 0"},
		{"demo a.png -requests=-1", exitUsage, "-requests is -1"},
		{"demo -device -1", exitUsage, "a GPU's number, or emulated"},
		{"demo -- -requests", exitFailure, "demo: -requests: "},
		{"bench -max-size 1", exitUsage, "from 4.0 KiB to 4.0 GiB"},
		{"bench -max-size big", exitUsage, `"big"`},
		{"bench -time -1s", exitUsage, "must not be negative"},
	} {
		got := call(strings.Fields(c.args)...)
		said, silent := got.stdout, got.stderr
		if c.status != 0 {
			said, silent = silent, said
		}
		assert.Equal(t, c.status, got.status, c.args)
		assert.Contains(t, said, c.want, c.args)
		assert.Empty(t, silent, c.args)
	}
}

type fullDisk struct{}

func (fullDisk) Write([]byte) (int, error) { return 0, errors.New("no space left") }

func TestLostOutputIsAFailure(t *testing.T) {
	var stderr strings.Builder
	assert.Equal(t, exitFailure, run([]string{"demo", "-device=emulated", "-requests=1", smallPicture(t)}, fullDisk{}, &stderr))
	assert.Contains(t, stderr.String(), "no space left")
}

func TestPrintable(t *testing.T) {
	for text, want := range map[string]string{
		"a b/été 猫 100%s.png": "a b/été 猫 100%s.png",
		"":                    `""`,
		"a\x1b[2Jb\n":         `"a\x1b[2Jb\n"`,
		"caf\xe9":             `"caf\xe9"`,
		"\u202egnp.exe":       `"\u202egnp.exe"`,
	} {
		assert.Equal(t, want, printable(text))
	}
}

func TestWithADriver(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the stand-in needs Linux")
	}
	working, err := standin.Build(t.TempDir(), standin.NoBatch)
	require.NoError(t, err)
	on := func(library string, env ...string) []string {
		return append(env, "LD_LIBRARY_PATH="+filepath.Dir(library))
	}
	noGPUs := on(working, "TENSORMEM_STANDIN_DEVICES=0")
	corrupt := on(write(t, "libcuda.so.1", []byte("not a library")))
	// With this one nothing arrives, though every call succeeds.
	idle, err := standin.Build(t.TempDir(), standin.Noop)
	require.NoError(t, err)
	demo := func(options ...string) []string {
		return append([]string{"demo", "-requests=3", smallPicture(t)}, options...)
	}
	bench := []string{"bench", "-max-size=4KiB", "-time=0"}

	for k, c := range []struct {
		env, args []string
		status    int
		want      string
	}{
		{on(working), demo(), 0, "CUDA device 0, Stand-in GPU 0"},
		{on(working), demo("-device=1"), 0, "CUDA device 1, Stand-in GPU 1"},
		{on(working), demo("-device=2"), exitFailure, "there are 2"},
		{on(working), []string{"doctor"}, 0, "Stand-in GPU 1, 8.0 GiB; a round trip"},
		{on(working), bench, 0, "Device: CUDA device 0"},
		{noGPUs, demo(), 0, "emulated, in host memory (the CUDA driver sees no GPU)"},
		{noGPUs, demo("-device=0"), exitFailure, "CUDA_ERROR_NO_DEVICE"},
		{noGPUs, bench, exitFailure, "-device emulated"},
		{noGPUs, []string{"doctor"}, 0, "sees no GPU"},
		{corrupt, demo(), 0, "file too short"},
		{corrupt, demo("-device=0"), exitFailure, "file too short"},
		{corrupt, demo("-device=emulated"), 0, notAGPU},
		{corrupt, []string{"doctor"}, exitFailure, "FAIL  Driver"},
		{on(idle), demo(), exitFailure, "came back wrong"},
		{on(idle), []string{"doctor"}, exitFailure, "not those that were sent"},
	} {
		t.Run(fmt.Sprint(c.args[0], k), func(t *testing.T) {
			got := start(t, c.env, c.args...)
			assert.Equal(t, c.status, got.status, got.stderr)
			assert.Contains(t, got.stdout+got.stderr, c.want)
			assert.NotContains(t, got.stderr, "stand-in libcuda:")
		})
	}
}
