package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"runtime"
	"strconv"
	"strings"
	"syscall"

	"github.com/tensormem/tensormem/hostdev"
	"github.com/tensormem/tensormem/internal/driver"
)

const (
	emulatedHint = "\"tensormem doctor\" says what to do; -device emulated runs without a GPU"
	notAGPU      = "These are not a GPU's figures: the emulated device copies within host memory."
)

// deviceChoice is the value of -device.
type deviceChoice struct {
	given, emulated bool
	ordinal         int
}

func deviceFlag(flags *flag.FlagSet, otherwise string) *deviceChoice {
	c := new(deviceChoice)
	flags.Func("device", "`which` device: a GPU's number, or emulated (default: "+otherwise+")", func(text string) error {
		*c = deviceChoice{given: true, emulated: text == "emulated"}
		ordinal, err := strconv.ParseUint(text, 10, 16)
		if err != nil && !c.emulated {
			return errors.New("want a GPU's number, or emulated")
		}
		c.ordinal = int(ordinal)
		return nil
	})
	return c
}

func (c *deviceChoice) open() (*hostdev.Device, error) {
	if c.emulated {
		return hostdev.OpenEmulated()
	}
	dev, err := hostdev.Open(c.ordinal)
	if err != nil {
		return nil, fmt.Errorf("%w\n%s", err, emulatedHint)
	}
	return dev, nil
}

// openAndReport is openOrEmulate, and prints which device that gave.
func (c *deviceChoice) openAndReport(stdout io.Writer) (*hostdev.Device, error) {
	dev, why, err := c.openOrEmulate()
	if err != nil {
		return nil, err
	}
	if why != "" {
		why = " (" + why + ")"
	}
	field(stdout, "Device", "%s%s", describe(dev.Info()), why)
	return dev, nil
}

// openOrEmulate falls back to the emulated device, and says why, only if no device was named and none is usable.
func (c *deviceChoice) openOrEmulate() (dev *hostdev.Device, why string, err error) {
	dev, err = c.open()
	switch {
	case err == nil || c.given:
		return dev, "", err
	case noDriver(err):
		why = "no CUDA driver is installed"
	case noGPU(err):
		why = "the CUDA driver sees no GPU"
	case errors.Is(err, hostdev.ErrNoDevice):
		reason, _, _ := strings.Cut(err.Error(), "\n")
		why = printable(reason) + "; \"tensormem doctor\" says what to do"
	default:
		return nil, "", err
	}
	dev, err = hostdev.OpenEmulated()
	return dev, why, err
}

// noDriver tells a driver library that is absent from one that is there and does not load.
func noDriver(err error) bool {
	switch runtime.GOOS {
	case "linux":
		// The loader gives nothing but text: glibc's, or musl's. For a missing dependency it has that library's name.
		return strings.Contains(err.Error(), "libcuda.so.1: cannot open shared object file: No such file") ||
			strings.Contains(err.Error(), "shared library libcuda.so.1: No such file")
	case "windows":
		const moduleNotFound = syscall.Errno(126)
		return errors.Is(err, moduleNotFound)
	}
	return true
}

// noGPU reports whether a working driver has found nothing to drive.
func noGPU(err error) bool { return driverCode(err) == driver.CodeNoDevice }

// driverCode is the CUresult behind err, or 0.
func driverCode(err error) int32 {
	if failure, ok := errors.AsType[*hostdev.DriverError](err); ok {
		return failure.Code
	}
	return 0
}

func describe(info hostdev.Info) string {
	if info.Emulated {
		return "emulated, in host memory"
	}
	return fmt.Sprintf("CUDA device %d, %s, %s", info.Ordinal, printable(info.Name), size(info.Memory))
}

func cudaVersion(version int) string { return fmt.Sprintf("%d.%d", version/1000, version%1000/10) }
