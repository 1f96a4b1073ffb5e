// Package standin is a strict stand-in for libcuda.so.1, through which tests exercise the real binding without a GPU.
// The library is C, compiled when a test asks for it. It follows the header and the documentation, and shows nothing
// about what hardware does or how fast.
//
//	controls := standin.Require(t) // from here on, opening CUDA in this process finds the stand-in
//	release := controls.Hold(stream)
package standin

import (
	"cmp"
	"embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/tensormem/tensormem/internal/devcopy"
)

//go:embed c
var sources embed.FS

const libraryName = "libcuda.so.1"

// Variant is a kind of stand-in.
type Variant string

// The variants.
const (
	CUDA13  Variant = "cuda13"   // has both batch calls
	CUDA128 Variant = "cuda12.8" // has only the batch call that reports a failed index
	NoBatch Variant = "nobatch"  // the oldest driver that loads: no optional function, and none of the newer attributes
	Noop    Variant = "noop"     // every call just succeeds; it has no controls
)

// The kernels are compiled apart, with the optimiser, and with a trap for what a GPU might do otherwise, such as an index
// outside an array.
const kernelsObject = "gpu.o"

var kernelsArgs = []string{
	"-O1", "-fPIC", "-ffp-contract=off",
	"-fsanitize=bounds,shift,signed-integer-overflow,float-cast-overflow", "-fsanitize-undefined-trap-on-error",
	"-c", "c/gpu.c", "-o", kernelsObject,
}

var compilerArgs = map[Variant][]string{
	CUDA13:  {"-DVERSION=13000", "-DKERNELS", "c/standin.c", kernelsObject, "-lm"},
	CUDA128: {"-DVERSION=12080", "-DKERNELS", "c/standin.c", kernelsObject, "-lm"},
	NoBatch: {"-DVERSION=11000", "c/standin.c"},
	Noop:    {"-O2", "c/noop.c"},
}

// Build compiles dir/libcuda.so.1 with $CC, or else cc, and returns its absolute path. A program finds it when dir is in
// LD_LIBRARY_PATH. Off Linux the error matches errors.ErrUnsupported.
func Build(dir string, v Variant) (path string, err error) {
	if path, err = build(dir, v, libraryName); err != nil {
		return "", fmt.Errorf("standin: build %s: %w", v, err)
	}
	return path, nil
}

func build(dir string, v Variant, soname string) (string, error) {
	args, ok := compilerArgs[v]
	if !ok {
		return "", fmt.Errorf("the variants are %s, %s, %s and %s", CUDA13, CUDA128, NoBatch, Noop)
	}
	if runtime.GOOS != "linux" {
		return "", fmt.Errorf("%w: it needs Linux", errors.ErrUnsupported)
	}
	cc := strings.Fields(cmp.Or(strings.TrimSpace(os.Getenv("CC")), "cc"))
	if _, err := exec.LookPath(cc[0]); err != nil {
		return "", fmt.Errorf("it needs a C compiler; install gcc or set CC: %w", err)
	}
	path, err := filepath.Abs(filepath.Join(dir, soname))
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	work, err := os.MkdirTemp("", "standin-source")
	if err != nil {
		return "", err
	}
	defer removeAll(work)
	if err := errors.Join(os.CopyFS(work, sources), os.CopyFS(work, devcopy.Source)); err != nil {
		return "", err
	}
	if slices.Contains(args, kernelsObject) {
		if err := compile(cc, work, kernelsArgs); err != nil {
			return "", err
		}
	}
	if err := compile(cc, work, slices.Concat(args, []string{"-shared", "-fPIC", "-pthread", "-Wl,-soname," + soname, "-o", path})); err != nil {
		return "", err
	}
	return path, nil
}

func compile(cc []string, dir string, args []string) error {
	cmd := exec.Command(cc[0], slices.Concat(cc[1:], args)...)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cc[0], err, out)
	}
	return nil
}

// removeAll tidies a temporary folder. Failing to do so is no reason to fail a test.
func removeAll(dir string) { _ = os.RemoveAll(dir) }
