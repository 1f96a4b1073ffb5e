// Package devtest runs one test on every kind of device: the emulated one, the real binding over the stand-in for
// libcuda, and hardware where there is some.
//
//	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
//		d := view.Must(view.New[float32](r.Dev, 4))
//		...
//	})
//
// With TENSORMEM_TEST_DEVICE set to emulated, standin or hardware, only that kind runs. Hardware then needs neither a
// compiler nor the source tree, and fails where there is no GPU.
//
// A process can load only one libcuda.so.1. Where the system has one, each test runs its stand-in leg in a child process.
// The stand-in and the leak checks cover the whole process, so these tests must not be parallel.
package devtest

import (
	"errors"
	"os"
	"slices"
	"sync"
	"testing"

	"github.com/tensormem/tensormem/hostdev"
	"github.com/tensormem/tensormem/internal/testing/childtest"
	"github.com/tensormem/tensormem/internal/testing/standin"
)

// Kind is a kind of device, and the name of its subtest.
type Kind string

// The kinds of device.
const (
	Emulated Kind = "emulated"
	Standin  Kind = "standin"
	Hardware Kind = "hardware"
)

const onlyVariable = "TENSORMEM_TEST_DEVICE"

var kinds = []Kind{Emulated, Standin, Hardware}

// Each runs test on every kind of device, as subtests with a fresh rig.
func Each(t *testing.T, test func(t *testing.T, r *Rig)) {
	t.Helper()
	for _, kind := range kinds {
		On(t, kind, test)
	}
}

// On is Each for one kind.
func On(t *testing.T, kind Kind, test func(t *testing.T, r *Rig)) {
	t.Helper()
	only := Kind(os.Getenv(onlyVariable))
	if only != "" && !slices.Contains(kinds, only) {
		t.Fatalf("devtest: %s is %q, and must be empty or one of %q", onlyVariable, only, kinds)
	}
	if only != "" && only != kind || only == "" && kind == Hardware && !probe().hardware {
		return
	}
	t.Run(string(kind), func(t *testing.T) {
		if only == "" && kind == Standin && probe().taken {
			childtest.Process{Env: []string{onlyVariable + "=" + string(Standin)}}.Rerun(t)
			return
		}
		test(t, newRig(t, kind, WithKernels))
	})
}

// system is what the process has under the name of the driver.
type system struct {
	hardware bool // a driver with a GPU
	taken    bool // anything that keeps the stand-in out
}

// probe asks for the system's driver first, since a loaded stand-in would hide it.
var probe = sync.OnceValue(func() system {
	_, noGPU := hostdev.Devices()
	_, err := standin.Load()
	return system{hardware: noGPU == nil && err != nil, taken: err != nil && !errors.Is(err, errors.ErrUnsupported)}
})
