package standin

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"testing"

	"github.com/tensormem/tensormem/internal/driver/cuda"
)

var loaded = struct {
	sync.Mutex
	variants map[Variant]*Controls
}{variants: map[Variant]*Controls{}}

// Load builds and loads the CUDA13 variant, once. After it, whatever opens libcuda.so.1 in this process gets the
// stand-in. It fails if another library of that name was loaded first.
func Load() (*Controls, error) { return LoadVariant(CUDA13) }

// LoadVariant loads a variant once. Those other than CUDA13 have a state of their own, and are reached only through
// Controls.Driver. Noop has no controls: Build it, and load the file.
func LoadVariant(v Variant) (*Controls, error) {
	loaded.Lock()
	defer loaded.Unlock()
	if loaded.variants[v] == nil {
		c, err := load(v)
		if err != nil {
			return nil, fmt.Errorf("standin: load %s: %w", v, err)
		}
		loaded.variants[v] = c
	}
	return loaded.variants[v], nil
}

func load(v Variant) (*Controls, error) {
	soname := libraryName
	switch v {
	case Noop:
		return nil, errors.New("it has no controls")
	case CUDA13:
	default:
		soname += "." + string(v)
	}
	dir, err := os.MkdirTemp("", "standin")
	if err != nil {
		return nil, err
	}
	// A loaded library needs its file no longer.
	defer removeAll(dir)
	path, err := build(dir, v, soname)
	if err != nil {
		return nil, err
	}
	return attach(path, soname)
}

// Linked returns the controls of a stand-in that the program was linked to: one from Build, which LD_LIBRARY_PATH led to
// when the program started. It fails if libcuda.so.1 is anything else.
func Linked() (*Controls, error) {
	c, err := attach(libraryName, libraryName)
	if err != nil {
		return nil, fmt.Errorf("standin: %w", err)
	}
	return c, nil
}

func attach(path, soname string) (c *Controls, err error) {
	c = new(Controls)
	if c.library, err = open(path, soname); err != nil {
		return nil, err
	}
	if c.driver, err = cuda.LoadFile(path); err != nil {
		return nil, err
	}
	return c, nil
}

// Require is Load for a test, which it skips off Linux and fails on any other error. The test's end calls Recover.
func Require(tb testing.TB) *Controls {
	tb.Helper()
	return RequireVariant(tb, CUDA13)
}

// RequireVariant is Require for any variant that has controls.
func RequireVariant(tb testing.TB, v Variant) *Controls {
	tb.Helper()
	c, err := LoadVariant(v)
	if errors.Is(err, errors.ErrUnsupported) {
		tb.Skip(err)
	}
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(c.Recover)
	return c
}
