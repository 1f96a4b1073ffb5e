// Package childtest runs a test again in a process of its own, where it may crash, race or change the process's limits.
package childtest

import (
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strings"
	"testing"
)

const variable = "TENSORMEM_TEST_CHILD"

// Process is how the child differs from its parent.
type Process struct {
	Env    []string // added to the environment
	Ulimit string   // arguments of the shell's ulimit; the test is skipped where limits do not apply as on Linux
}

// Inside reports whether this process is a child.
func Inside() bool { return os.Getenv(variable) != "" }

// Run runs t, and no other test, in a child. The error is nil if the child passed.
func (p Process) Run(t *testing.T) (output string, err error) {
	t.Helper()
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	emulator := strings.Fields(os.Getenv("TENSORMEM_TEST_EXEC"))
	var args []string
	if p.Ulimit != "" {
		if runtime.GOOS != "linux" || len(emulator) > 0 {
			t.Skip("limits need a Linux kernel and no emulator")
		}
		args = []string{"sh", "-c", `ulimit $0 && exec "$@"`, p.Ulimit}
	}
	only := "^" + strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^") + "$"
	args = append(append(args, emulator...), self, "-test.v", "-test.timeout=2m", "-test.run="+only)
	cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
	cmd.Env = append(append(os.Environ(), variable+"=1", "GORACE=atexit_sleep_ms=0"), p.Env...)
	out, err := cmd.CombinedOutput()
	return string(out), err
}

// Do calls test in a child, and fails t unless it passes there.
func (p Process) Do(t *testing.T, test func()) {
	t.Helper()
	if Inside() {
		test()
		return
	}
	out, err := p.Run(t)
	switch {
	case err == nil && strings.Contains(out, "--- SKIP: "+t.Name()+" ("):
		t.Skipf("in a child process:\n%s", out)
	case err != nil || !strings.Contains(out, "--- PASS: "+t.Name()+" ("):
		t.Fatalf("in a child process: %v\n%s", err, out)
	}
}
