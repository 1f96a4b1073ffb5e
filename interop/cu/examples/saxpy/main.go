// Command saxpy uploads two vectors from pinned memory, launches a PTX kernel on them through gorgonia.org/cu, downloads
// the result and checks it. The three steps are on three streams, and the program orders none of them itself.
package main

import (
	_ "embed"
	"errors"
	"fmt"
	"io"
	"os"

	"gorgonia.org/cu"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/hostdev"
	tmcu "github.com/tensormem/tensormem/interop/cu"
	"github.com/tensormem/tensormem/pinned"
	"github.com/tensormem/tensormem/view"
)

//go:embed saxpy.ptx
var ptx string

func main() {
	if err := run(os.Stdout, 1_000_003); err != nil {
		fmt.Fprintln(os.Stderr, "saxpy:", err)
		os.Exit(1)
	}
}

func run(w io.Writer, n int) (err error) {
	dev, err := hostdev.Open(0)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, dev.Close()) }() // with its streams and arenas

	var module cu.Module
	if err := tmcu.Do(dev, func() (err error) { module, err = cu.LoadData(ptx); return err }); err != nil {
		return fmt.Errorf("load the PTX: %w", err)
	}
	defer func() { err = errors.Join(err, tmcu.Do(dev, module.Unload)) }()
	var kernel cu.Function
	if err := tmcu.Do(dev, func() (err error) { kernel, err = module.Function("saxpy"); return err }); err != nil {
		return fmt.Errorf("find the kernel: %w", err)
	}

	if err := compute(dev, kernel, n); err != nil {
		return err
	}
	fmt.Fprintf(w, "saxpy on %s: all %d results are right\n", dev.Info().Name, n)
	return nil
}

func compute(dev *hostdev.Device, kernel cu.Function, n int) error {
	up, err1 := dev.NewStream()
	work, err2 := dev.NewStream()
	down, err3 := dev.NewStream()
	pin, err4 := pinned.New(dev, arena.Options{})
	if err := errors.Join(err1, err2, err3, err4); err != nil {
		return err
	}
	hostX, err1 := view.Uninit[float32](pin, n)
	hostY, err2 := view.Uninit[float32](pin, n)
	x, err3 := view.Uninit[float32](dev, n)
	y, err4 := view.Uninit[float32](dev, n)
	if err := errors.Join(err1, err2, err3, err4); err != nil {
		return err
	}
	for i := range n {
		hostX.Set(float32(i), i)
		hostY.Set(float32(i%7), i)
	}

	if err := errors.Join(hostdev.UploadAsync(up, x, hostX), hostdev.UploadAsync(up, y, hostY)); err != nil {
		return err
	}
	if err := saxpy(work, kernel, 2, x, y); err != nil {
		return fmt.Errorf("launch: %w", err)
	}
	if err := hostdev.DownloadAsync(down, hostY, y); err != nil {
		return err
	}

	results, err := hostY.ConstData() // waits for the download
	if err != nil {
		return err
	}
	for i, got := range results {
		if want := float32(2*i + i%7); got != want {
			return fmt.Errorf("result %d is %v, not %v", i, got, want)
		}
	}
	return nil
}
