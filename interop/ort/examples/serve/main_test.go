package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	onnx "github.com/yalue/onnxruntime_go"
)

func TestServe(t *testing.T) {
	onnx.SetSharedLibraryPath(os.Getenv("ONNXRUNTIME_LIB"))
	require.NoError(t, onnx.InitializeEnvironment(), "`make interop-ort` installs the runtime and sets ONNXRUNTIME_LIB")
	defer func() { require.NoError(t, onnx.DestroyEnvironment()) }()
	dir, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/yalue/onnxruntime_go").Output()
	require.NoError(t, err)
	models := filepath.Join(strings.TrimSpace(string(dir)), "test_data")

	var out strings.Builder
	require.NoError(t, run(&out, filepath.Join(models, "example_dynamic_axes.onnx"), 64, 10000))
	require.Equal(t, "10000 requests of 1 to 64 rows: every answer equals that from plain slices\n"+
		"heap allocations per warm request: 0.00\n", out.String())

	require.ErrorContains(t, run(&out, filepath.Join(models, "example_float16.onnx"), 4, 1), "only the first axis dynamic")
	require.ErrorContains(t, run(&out, filepath.Join(models, "example_multitype.onnx"), 4, 1), "there are 2")
	require.Error(t, run(&out, filepath.Join(t.TempDir(), "missing.onnx"), 4, 1))
}
