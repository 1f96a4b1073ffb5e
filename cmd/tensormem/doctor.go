package main

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"runtime"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/hostdev"
	"github.com/tensormem/tensormem/internal/osmem"
	"github.com/tensormem/tensormem/pinned"
	"github.com/tensormem/tensormem/view"
)

type verdict string

const (
	fine    verdict = "ok"
	limited verdict = "warn" // the library works, with less
	broken  verdict = "FAIL"
)

type finding struct {
	verdict        verdict
	subject, state string
	remedy         []string
}

// ampleLock is a locked-memory limit that is clearly somebody's choice, and not a distribution's default.
const ampleLock = 1 << 30

// driverRemedies is by CUresult.
var driverRemedies = map[int32]string{
	34:  "Take the toolkit's stubs folder out of LD_LIBRARY_PATH, so that the driver's own libcuda.so.1 is found.",
	46:  "End the process that has the GPU to itself (nvidia-smi lists it), or run nvidia-smi -c DEFAULT as root.",
	802: "Start the fabric manager: systemctl start nvidia-fabricmanager.",
	803: "Reboot, to load the kernel module that matches the library. In a container, use the host's libcuda.so.1.",
	804: "Take the CUDA compat folder off the library path, or upgrade the host's driver.",
	2:   "Free some of the GPU's memory: nvidia-smi lists the processes that hold it.",
}

func defineDoctor(*flag.FlagSet) action {
	return func(_ []string, stdout, _ io.Writer) error {
		findings := append(examineCUDA(), lockLimit(osmem.LockLimit()), hugePages(runtime.GOOS, osmem.HugePages()))
		return report(stdout, findings)
	}
}

func report(w io.Writer, findings []finding) (err error) {
	for _, f := range findings {
		fmt.Fprintf(w, "%-5s %-14s %s\n", f.verdict, f.subject, f.state)
		for _, line := range f.remedy {
			fmt.Fprintf(w, "%20s %s\n", "", line)
		}
		if f.verdict == broken {
			err = errors.New("CUDA is installed, but does not work")
		}
	}
	return err
}

func examineCUDA() []finding {
	infos, err := hostdev.Devices()
	if err != nil {
		return driverTrouble(err)
	}
	findings := []finding{{fine, "Driver", "CUDA " + cudaVersion(infos[0].DriverVersion), nil}}
	for _, info := range infos {
		findings = append(findings, gpu(info, roundTrip(info.Ordinal)))
	}
	return findings
}

func driverTrouble(err error) []finding {
	const emulate = "Programs can still be developed and tested on hostdev.OpenEmulated."
	unknown := finding{limited, "GPUs", "none can be used without a driver", []string{emulate}}
	switch {
	case noDriver(err) && runtime.GOOS != "linux" && runtime.GOOS != "windows":
		return []finding{{limited, "Driver", "CUDA has none for " + runtime.GOOS, []string{"Use a GPU from Linux."}}, unknown}
	case noDriver(err):
		return []finding{{limited, "Driver", "no CUDA driver is installed", []string{
			"If this machine has an NVIDIA GPU, install its driver; the CUDA toolkit is not needed.",
			"In a container, pass the GPU in: docker run --gpus all.",
			"If libcuda.so.1 is in an unusual folder, add that to LD_LIBRARY_PATH.",
		}}, unknown}
	case noGPU(err):
		remedy := "Check that nvidia-smi lists one and that /dev/nvidia* can be opened; in a container, use --gpus all."
		if visible, set := os.LookupEnv("CUDA_VISIBLE_DEVICES"); set {
			remedy = fmt.Sprintf("CUDA_VISIBLE_DEVICES is %q, which may hide them: unset it.", visible)
		}
		return []finding{{fine, "Driver", "installed", nil}, {limited, "GPUs", "the driver sees no GPU", []string{remedy, emulate}}}
	}
	return []finding{{broken, "Driver", printable(err.Error()), remedyFor(err)}, unknown}
}

func remedyFor(err error) []string {
	if remedy, ok := driverRemedies[driverCode(err)]; ok {
		return []string{remedy}
	}
	return []string{
		"Check that nvidia-smi works, and that LD_LIBRARY_PATH does not lead to a stray libcuda.so.1.",
		"Otherwise look for NVRM or Xid in the kernel's log, and reinstall or upgrade the driver.",
	}
}

func gpu(info hostdev.Info, trip error) finding {
	f := finding{fine, fmt.Sprintf("GPU %d", info.Ordinal), printable(info.Name) + ", " + size(info.Memory), nil}
	if info.NUMANode >= 0 {
		f.state += fmt.Sprintf(", NUMA node %d", info.NUMANode)
	}
	if trip != nil {
		f.verdict, f.state, f.remedy = broken, f.state+": "+printable(trip.Error()), remedyFor(trip)
		return f
	}
	f.state += "; a round trip through pinned memory works"
	if !info.CanPin {
		f.verdict = limited
		f.remedy = append(f.remedy, "It cannot pin memory in place, so hostdev.Pin fails: allocate from pinned.New instead.")
	}
	if !info.BatchCopies {
		f.verdict = limited
		f.remedy = append(f.remedy, "Upgrade the driver to CUDA 12.8 or later, which sends many small inputs in one call.")
	}
	return f
}

func roundTrip(ordinal int) (err error) {
	dev, err := hostdev.Open(ordinal)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, dev.Close()) }()
	stream, err := dev.NewStream()
	if err != nil {
		return err
	}
	pin, err := pinned.New(dev, arena.Options{})
	if err != nil {
		return err
	}
	want, got := make([]byte, 1<<20), make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(want) // it never fails
	host, err := view.Must(view.Of(want, -1)).Clone(pin)
	if err != nil {
		return err
	}
	device, err := view.Uninit[byte](dev, len(want))
	if err != nil {
		return err
	}
	if err := hostdev.Upload(stream, device, host); err != nil {
		return err
	}
	if err := hostdev.Download(stream, view.Must(view.Of(got, -1)), device); err != nil {
		return err
	}
	if !bytes.Equal(got, want) {
		return errors.New("the bytes that came back are not those that were sent")
	}
	return nil
}

func lockLimit(limit int64, isLimited bool) finding {
	const subject = "Locked memory"
	switch {
	case !isLimited:
		return finding{fine, subject, "no limit applies", nil}
	case limit >= ampleLock:
		return finding{fine, subject, "limited to " + size(limit), nil}
	}
	return finding{limited, subject, "limited to " + size(limit), []string{
		"pinned.Mlock can lock no more than that; CUDA's own pinning is not known to count against it.",
		"To raise it: ulimit -l unlimited, LimitMEMLOCK=infinity for systemd, or docker run --ulimit memlock=-1.",
	}}
}

func hugePages(goos, mode string) finding {
	const subject, cost = "Huge pages", "Without them, touching and pinning new memory is slower."
	switch {
	case goos != "linux":
		return finding{fine, subject, "not used on " + goos, nil}
	case mode == "":
		return finding{limited, subject, "the kernel does not say whether it has transparent huge pages", []string{
			cost, "Mount /sys, or use a kernel built with CONFIG_TRANSPARENT_HUGEPAGE.",
		}}
	case mode == "never":
		return finding{limited, subject, "transparent huge pages are off", []string{
			cost, "As root: echo madvise > /sys/kernel/mm/transparent_hugepage/enabled",
		}}
	}
	return finding{fine, subject, "transparent huge pages are on (" + mode + ")", nil}
}
