package main

import (
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tensormem/tensormem/hostdev"
)

func TestEveryProblemHasARemedy(t *testing.T) {
	able := hostdev.Info{Name: "H100", Memory: 80 << 30, NUMANode: 1, CanPin: true, BatchCopies: true}
	old, unpinning := able, able
	old.BatchCopies, unpinning.CanPin = false, false
	for _, c := range []struct {
		finding
		want verdict
		text string
	}{
		{lockLimit(0, false), fine, "no limit"},
		{lockLimit(64<<30, true), fine, "64 GiB"},
		{lockLimit(8<<20, true), limited, "ulimit -l unlimited"},
		{hugePages("linux", "always"), fine, "on (always)"},
		{hugePages("linux", "never"), limited, "echo madvise"},
		{hugePages("linux", ""), limited, "Mount /sys"},
		{hugePages("darwin", ""), fine, "not used"},
		{gpu(able, nil), fine, "H100, 80 GiB, NUMA node 1"},
		{gpu(old, nil), limited, "12.8"},
		{gpu(unpinning, nil), limited, "pinned.New"},
		{gpu(able, &hostdev.DriverError{Call: "cuDevicePrimaryCtxRetain", Code: 46}), broken, "nvidia-smi -c DEFAULT"},
	} {
		var out strings.Builder
		err := report(&out, []finding{c.finding})
		assert.Equal(t, c.want, c.verdict, c.state)
		assert.Contains(t, out.String(), c.text)
		assert.Equal(t, c.want == broken, err != nil, c.state)
		assert.Equal(t, c.want != fine, len(c.remedy) > 0, c.state)
	}
}

func TestAbsentAndBrokenDriversDiffer(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("these are the messages of Linux's loaders")
	}
	loading := func(reason string) error { return errors.New("cannot load libcuda.so.1: " + reason) }
	starting := func(code int32) error {
		return fmt.Errorf("libcuda.so.1: %w", &hostdev.DriverError{Call: "cuInit", Code: code})
	}
	for _, c := range []struct {
		err    error
		want   verdict
		remedy string
	}{
		{loading("libcuda.so.1: cannot open shared object file: No such file or directory"), limited, "install its driver"},
		{loading("Error loading shared library libcuda.so.1: No such file or directory"), limited, "install its driver"},
		{loading("libdxcore.so: cannot open shared object file: No such file or directory"), broken, "reinstall"},
		{loading("libcuda.so.1: cannot open shared object file: Permission denied"), broken, "reinstall"},
		{loading("libcuda.so.1: wrong ELF class: ELFCLASS32"), broken, "stray"},
		{starting(34), broken, "stubs folder"},
		{starting(803), broken, "Reboot"},
		{starting(999), broken, "Xid"},
	} {
		got := driverTrouble(c.err)[0]
		assert.Equal(t, c.want, got.verdict, c.err)
		assert.Contains(t, strings.Join(got.remedy, " "), c.remedy, c.err)
	}
	t.Setenv("CUDA_VISIBLE_DEVICES", "")
	assert.Contains(t, driverTrouble(starting(100))[1].remedy[0], `CUDA_VISIBLE_DEVICES is ""`)
}
