// Binding serves 100 requests of 32 inputs and 4 outputs at varying batch sizes, on CUDA where there is a device and otherwise
// on the emulated one. It fails if a result is wrong, or if a warm request allocates on the Go heap.
package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"runtime/debug"
	"slices"

	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/hostdev"
)

const (
	requests = 100
	inputs   = 32
	outputs  = 4
	maxBatch = 64
	features = 16
)

func main() {
	if err := run(os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(w io.Writer) error {
	dev, err := hostdev.Open(0)
	if errors.Is(err, hostdev.ErrNoDevice) {
		fmt.Fprintln(w, "device: emulated, because:", err)
		dev, err = hostdev.OpenEmulated()
	} else if err == nil {
		fmt.Fprintln(w, "device: CUDA,", dev.Info().Name)
	}
	if err != nil {
		return err
	}
	return errors.Join(demonstrate(w, dev), dev.Close())
}

// server is a model's bindings, and the stream that they are served on.
type server struct {
	stream   *hostdev.Stream
	bindings *hostdev.Bindings
	in, out  []string
}

func newServer(dev *hostdev.Device) (s *server, err error) {
	s = new(server)
	var declared []hostdev.Binding
	declare := func(role hostdev.Role, n int) (names []string) {
		for k := range n {
			names = append(names, fmt.Sprint(role, k))
			declared = append(declared, hostdev.Binding{Name: names[k], Role: role, DType: dtype.F32, Max: []int{maxBatch, features}})
		}
		return names
	}
	s.in, s.out = declare(hostdev.In, inputs), declare(hostdev.Out, outputs)
	if s.stream, err = dev.NewStream(); err == nil {
		s.bindings, err = dev.NewBindings(declared...)
	}
	return s, err
}

// value is an element of an input. No two in the whole program are equal.
func value(request, input, element int) float32 {
	return float32((request*inputs+input)*maxBatch*features + element)
}

// source is the input that the model gives an output. It rotates, so that every input is verified.
func source(request, output int) int { return (request*outputs + output) % inputs }

func (s *server) serve(request int) error {
	batch := 1 + request*37%maxBatch
	r := s.bindings.Begin()
	for k, name := range s.in {
		v, err := hostdev.Input[float32](r, name, batch, features)
		if err != nil {
			return err
		}
		data, err := v.Data()
		if err != nil {
			return err
		}
		for i := range data {
			data[i] = value(request, k, i)
		}
	}
	if err := r.UploadAsync(s.stream); err != nil {
		return err
	}
	if err := s.model(r, request, batch); err != nil {
		return err
	}
	if err := r.DownloadAsync(s.stream); err != nil {
		return err
	}
	return s.verify(r, request, batch)
}

// model copies an input to each output on the device. A runtime would launch its kernels under r.Run instead.
func (s *server) model(r hostdev.Request, request, batch int) error {
	for k, name := range s.out {
		if err := r.SetOutput(name, batch, features); err != nil {
			return err
		}
		dst, errDst := r.Device(name)
		src, errSrc := r.Device(s.in[source(request, k)])
		if err := errors.Join(errDst, errSrc); err != nil {
			return err
		}
		if err := hostdev.CopyAsync(s.stream, dst, src); err != nil {
			return err
		}
	}
	return nil
}

func (s *server) verify(r hostdev.Request, request, batch int) error {
	for k, name := range s.out {
		v, err := hostdev.Output[float32](r, name)
		if err != nil {
			return err
		}
		data, err := v.ConstData() // waits for the download
		if err != nil {
			return err
		}
		if len(data) != batch*features {
			return fmt.Errorf("%s has %d elements, not %d", name, len(data), batch*features)
		}
		for i, got := range data {
			if want := value(request, source(request, k), i); got != want {
				return fmt.Errorf("element %d of %s is %v, not %v", i, name, got, want)
			}
		}
	}
	return nil
}

func demonstrate(w io.Writer, dev *hostdev.Device) error {
	s, err := newServer(dev)
	if err != nil {
		return err
	}
	allocations := make([]uint64, requests)
	for request := range requests {
		before := mallocs()
		if err := s.serve(request); err != nil {
			return fmt.Errorf("request %d: %w", request, err)
		}
		allocations[request] = mallocs() - before
	}
	stats := s.stream.Stats()
	fmt.Fprintf(w, "verified %d requests of %d inputs and %d outputs\n", requests, inputs, outputs)
	fmt.Fprintf(w, "bytes: %d up, %d down, %d staged\n", stats.Uploaded, stats.Downloaded, stats.Staged)
	fmt.Fprintf(w, "driver copy calls per request: %d, of which the model makes %d\n", stats.Calls/requests, outputs)
	return checkAllocations(w, allocations)
}

// mallocs counts the heap allocations of the whole process.
func mallocs() uint64 {
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return m.Mallocs
}

// checkAllocations judges the requests after the first few. The count includes the Go runtime's own, as when it starts a thread,
// so the average is rounded down, as testing.AllocsPerRun does.
func checkAllocations(w io.Writer, allocations []uint64) error {
	const cold = 10
	var total uint64
	warm := allocations[cold:]
	for _, n := range warm {
		total += n
	}
	each := total / uint64(len(warm))
	fmt.Fprintf(w, "heap allocations per warm request: %d (%d in the process during the last %d)\n", each, total, len(warm))
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		fmt.Fprintln(w, "not enforced: showing transfers to the race detector allocates")
	} else if each > 0 {
		return fmt.Errorf("a warm request makes %d heap allocations, and should make none", each)
	}
	return nil
}
