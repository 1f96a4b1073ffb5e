// Command safetensors loads a safetensors file to a device, in host memory that does not grow with the file.
//
//	go run . model.safetensors
//	go run . -emulated model.safetensors
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/tensormem/tensormem/hostdev"
)

func main() { os.Exit(run(os.Args[1:], os.Stdout, os.Stderr)) }

func run(args []string, stdout, stderr io.Writer) (status int) {
	flags := flag.NewFlagSet("safetensors", flag.ContinueOnError)
	flags.SetOutput(stderr)
	ordinal := flags.Int("device", 0, "the CUDA device")
	emulated := flags.Bool("emulated", false, "use the emulated device, which is in host memory")
	flags.Usage = func() {
		fmt.Fprintln(stderr, "usage: safetensors [flags] FILE")
		flags.PrintDefaults()
	}
	switch err := flags.Parse(args); {
	case errors.Is(err, flag.ErrHelp):
		return 0
	case err != nil:
		return 2
	case flags.NArg() != 1:
		flags.Usage()
		return 2
	}
	open := func() (*hostdev.Device, error) { return hostdev.Open(*ordinal) }
	if *emulated {
		open = hostdev.OpenEmulated
	}
	if err := list(flags.Arg(0), open, stdout, stderr); err != nil {
		fmt.Fprintln(stderr, "safetensors:", err)
		if errors.Is(err, hostdev.ErrNoDevice) {
			fmt.Fprintln(stderr, "Without a GPU, pass -emulated.")
		}
		return 1
	}
	return 0
}

// list loads a file and prints what arrived.
func list(path string, open func() (*hostdev.Device, error), stdout, progress io.Writer) (err error) {
	file, weights, err := openWeights(path)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	dev, err := open()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, dev.Close()) }()
	loaded, err := upload(dev, weights, progress)
	if err != nil {
		return err
	}
	for _, w := range loaded {
		// A name is whatever the file's author chose, terminal escapes included, so it is quoted.
		fmt.Fprintf(stdout, "%q %s%s\n", w.name, w.tensor.DType(), w.tensor.Shape())
	}
	_, err = fmt.Fprintf(stdout, "%s, %s, on %s\n", english.Plural(len(loaded), "tensor", ""), humanize.IBytes(size(loaded)), dev.Info().Name)
	return err
}
