package slowfs

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// variable holds the Options of a process that is to be a server. It is a process of its own because the Go runtime
// cannot stop a thread that waits for the server in a page fault.
const variable = "TENSORMEM_SLOWFS"

func init() {
	if text := os.Getenv(variable); text != "" {
		var s server
		err := json.Unmarshal([]byte(text), &s.Options)
		if err == nil {
			s.serve()
			err = json.NewEncoder(os.Stdout).Encode(s.counts)
		}
		if err != nil {
			os.Exit(1)
		}
		os.Exit(0)
	}
}

// Options describes a mount.
type Options struct {
	Folder       string        // whose files are shown
	Delay        time.Duration // of each read
	RefuseDirect bool          // a file opens for direct I/O, and its reads then fail
	FailFrom     int64         // if positive, reads from this offset on fail
}

// Counts is what a mount has served.
type Counts struct {
	Reads, Bytes int64
	DirectReads  int64 // those of files opened with O_DIRECT
	MostInFlight int
	Busy         time.Duration // the sum of the reads' times
}

// Mount is a live mount.
type Mount struct {
	Path   string
	server *exec.Cmd
	output bytes.Buffer
}

// Start mounts a folder at a new temporary path.
func Start(o Options) (*Mount, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	fd, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("open /dev/fuse: %w", err)
	}
	device := os.NewFile(uintptr(fd), "/dev/fuse")
	defer device.Close()
	m := &Mount{server: exec.Command(self)}
	if m.Path, err = os.MkdirTemp("", "slowfs"); err != nil {
		return nil, err
	}
	settings := fmt.Sprintf("fd=%d,rootmode=40000,user_id=%d,group_id=%d", fd, os.Getuid(), os.Getgid())
	if err := unix.Mount("slowfs", m.Path, "fuse", unix.MS_RDONLY|unix.MS_NOSUID|unix.MS_NODEV, settings); err != nil {
		return nil, errors.Join(fmt.Errorf("mount: %w", err), os.Remove(m.Path))
	}
	options, _ := json.Marshal(o) // plain fields cannot fail
	m.server.Env = append(os.Environ(), variable+"="+string(options), "GORACE=atexit_sleep_ms=0")
	m.server.ExtraFiles, m.server.Stdout, m.server.Stderr = []*os.File{device}, &m.output, os.Stderr
	if err := m.server.Start(); err != nil {
		return nil, errors.Join(err, unix.Unmount(m.Path, unix.MNT_DETACH), os.Remove(m.Path))
	}
	return m, nil
}

// Stop unmounts, and returns the counts. Files that are still open then give errors.
func (m *Mount) Stop() (c Counts, err error) {
	if err := unix.Unmount(m.Path, unix.MNT_FORCE|unix.MNT_DETACH); err != nil {
		return c, err
	}
	if err := errors.Join(m.server.Wait(), os.Remove(m.Path)); err != nil {
		return c, err
	}
	return c, json.Unmarshal(m.output.Bytes(), &c)
}

// With calls use with the path of a new mount, and returns the counts. It skips the test where nothing can be mounted.
func With(t *testing.T, o Options, use func(path string)) (c Counts) {
	t.Helper()
	if os.Getenv("TENSORMEM_TEST_EXEC") != "" {
		t.Skip("the server cannot be started under an emulator")
	}
	m, err := Start(o)
	if err != nil {
		t.Skipf("FUSE is not available: %v", err)
	}
	defer func() {
		if c, err = m.Stop(); err != nil {
			t.Error(err)
		}
	}()
	use(m.Path)
	return c
}
