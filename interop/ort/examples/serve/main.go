// Command serve answers requests of random batch sizes with ONNX Runtime, from two buffers that are allocated once. It
// counts the heap allocations of warm requests, and compares every answer with that from plain slices.
//
//	serve [-runtime libonnxruntime.so] [-batch 64] [-requests 10000] MODEL
//
// MODEL takes one float32 tensor and gives one, each with a dynamic first axis and no other.
package main

import (
	"cmp"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"

	onnx "github.com/yalue/onnxruntime_go"
)

func main() {
	library := flag.String("runtime", cmp.Or(os.Getenv("ONNXRUNTIME_LIB"), "libonnxruntime.so"), "ONNX Runtime's shared `library`; also from ONNXRUNTIME_LIB")
	batch := flag.Int("batch", 64, "the largest batch")
	requests := flag.Int("requests", 10000, "the number of requests")
	flag.Parse()
	if flag.NArg() != 1 || *batch < 1 || *requests < 1 {
		fmt.Fprintln(os.Stderr, "usage: serve [flags] MODEL, with a batch and requests of at least 1")
		flag.PrintDefaults()
		os.Exit(2)
	}
	onnx.SetSharedLibraryPath(*library)
	err := onnx.InitializeEnvironment()
	if err == nil {
		err = run(os.Stdout, flag.Arg(0), *batch, *requests)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "serve:", err)
		os.Exit(1)
	}
}

func run(w io.Writer, path string, largest, requests int) error {
	m, err := loadModel(path)
	if err != nil {
		return err
	}
	defer m.close()
	s, err := newServer(m, largest)
	if err != nil {
		return err
	}
	defer s.close()

	// One request of each size gives the expected answers, and warms the server.
	inputs, want := make([][]float32, largest), make([][]float32, largest)
	for k := range inputs {
		inputs[k] = make([]float32, (k+1)*m.in.row.Len())
		for i := range inputs[k] {
			inputs[k][i] = rand.Float32()
		}
		if want[k], err = m.runOnSlices(k+1, inputs[k]); err != nil {
			return err
		}
		if _, err := s.answer(k+1, inputs[k]); err != nil {
			return err
		}
	}

	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for range requests {
		k := rand.IntN(largest)
		got, err := s.answer(k+1, inputs[k])
		if err != nil {
			return err
		}
		if !slices.Equal(got, want[k]) {
			return fmt.Errorf("a batch of %d gave %v, and %v from plain slices", k+1, got, want[k])
		}
	}
	runtime.ReadMemStats(&after)

	fmt.Fprintf(w, "%d requests of 1 to %d rows: every answer equals that from plain slices\n", requests, largest)
	fmt.Fprintf(w, "heap allocations per warm request: %.2f\n", float64(after.Mallocs-before.Mallocs)/float64(requests))
	return nil
}
