package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/hostdev"
	"github.com/tensormem/tensormem/safetensors"
	"github.com/tensormem/tensormem/view"
)

const (
	demoTensor            = "model.embed_tokens.weight"
	vocabulary, width     = 4096, 128
	clients, requestsEach = 64, 25
	documents             = 300 // that the lists are prefixes of, so that pages come back after they were swapped out
)

// weight is an element of the demo's table. bfloat16 holds it exactly, and no two rows are equal.
func weight(token, column int) float32 { return float32((token>>(column%2*6)+column*7)%251-125) / 8 }

// saveModel writes three shards, of which the second has the table.
func saveModel(folder string) error {
	table, err := view.Of(make([]dtype.BFloat16, vocabulary*width), vocabulary, width)
	if err != nil {
		return err
	}
	for k := range table.Len() {
		table.Set(dtype.NewBFloat16(float64(weight(k/width, k%width))), k/width, k%width)
	}
	other, err := table.Step(0, -1)
	if err != nil {
		return err
	}
	tensors := map[string]view.Tensor{"lm_head.weight": other.Tensor(), demoTensor: table.Tensor(), "model.proj.weight": other.Tensor()}
	return safetensors.Save(filepath.Join(folder, "model.safetensors"), tensors, nil, safetensors.ShardSize(int64(table.Size())))
}

// demo serves a model of its own to clients of its own, and reports to w.
func demo(ctx context.Context, w io.Writer, dev *hostdev.Device, c config) (err error) {
	if c.model, err = os.MkdirTemp("", "tensormem-server"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(c.model)) }()
	if err := saveModel(c.model); err != nil {
		return err
	}
	s, err := newServer(ctx, dev, c)
	if err != nil {
		return err
	}
	var l load
	if err := s.listen(ctx, "127.0.0.1:0", l.drive); err != nil {
		return err
	}
	if answers := s.answers.Stats(); answers.Live != 0 {
		return fmt.Errorf("every request has ended, and %d bytes of answers are still allocated", answers.Live)
	}
	slices.Sort(l.latencies)
	n, seconds := len(l.latencies), l.elapsed.Seconds()
	fmt.Fprintf(w, "device       %s\n", dev.Info().Name)
	if dev.Info().Emulated {
		fmt.Fprintln(w, "             there is no CUDA device, so these times say nothing of a GPU")
	}
	fmt.Fprintf(w, "requests     %d verified and %d hung up, from %d clients, in %d batches\n", n, l.hungUp, clients, s.batches)
	fmt.Fprintf(w, "throughput   %.0f requests/s, %.0f tokens/s\n", float64(n)/seconds, float64(l.tokens)/seconds)
	fmt.Fprintf(w, "latency      median %v, 99th percentile %v\n", l.latencies[n/2].Round(time.Microsecond), l.latencies[n*99/100].Round(time.Microsecond))
	fmt.Fprintf(w, "cache        %d rows swapped out and %d in\n", s.cache.swappedOut, s.cache.swappedIn)
	for _, a := range dev.Arenas() {
		fmt.Fprintf(w, "peak memory  %s in %q (%s)\n", humanize.IBytes(uint64(a.Peak)), a.Name, a.Location)
	}
	return nil
}

// load is what the clients saw.
type load struct {
	mu             sync.Mutex
	latencies      []time.Duration // of the verified requests
	tokens, hungUp int
	elapsed        time.Duration
}

// drive runs the clients. One in four hangs up on every second request, at a random point in the time that
// its last one took.
func (l *load) drive(ctx context.Context, url string) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	web := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: clients}}
	defer web.CloseIdleConnections()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var group sync.WaitGroup
	start := time.Now()
	for client := range clients {
		group.Go(func() {
			random := rand.New(rand.NewPCG(1, uint64(client)))
			var last time.Duration
			for k := range requestsEach {
				var patience time.Duration
				if client%4 == 0 && k%2 == 1 {
					patience = 1 + rand.N(last+1)
				}
				sent := time.Now()
				err := l.request(ctx, web, url, randomLists(random), patience)
				if last = time.Since(sent); err != nil {
					fail(fmt.Errorf("client %d, request %d: %w", client, k, err))
					return
				}
			}
		})
	}
	group.Wait()
	l.elapsed = time.Since(start)
	return context.Cause(ctx)
}

func randomLists(random *rand.Rand) [][]int {
	lists := make([][]int, 1+random.IntN(6))
	for k := range lists {
		document := rand.New(rand.NewPCG(2, random.Uint64N(documents)))
		for range random.IntN(100) {
			lists[k] = append(lists[k], document.IntN(vocabulary))
		}
	}
	return lists
}

var errHungUp = errors.New("the client hung up")

// request sends lists and verifies the answer, or hangs up after patience if that is not 0.
func (l *load) request(ctx context.Context, web *http.Client, url string, lists [][]int, patience time.Duration) error {
	if patience > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, patience, errHungUp)
		defer cancel()
	}
	start := time.Now()
	answer, err := ask(ctx, web, url, lists)
	latency := time.Since(start)
	if err == nil {
		err = verify(answer, lists)
	} else if errors.Is(context.Cause(ctx), errHungUp) {
		err = errHungUp
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case err == nil:
		l.latencies, l.tokens = append(l.latencies, latency), l.tokens+len(answer)/(4*width)
	case errors.Is(err, errHungUp):
		l.hungUp++
	default:
		return err
	}
	return nil
}

func ask(ctx context.Context, web *http.Client, url string, lists [][]int) ([]byte, error) {
	body, err := json.Marshal(lists)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	response, err := web.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", response.Status, bytes.TrimSpace(answer))
	}
	return answer, err
}

// verify compares an answer with the formula that made the table, without using the library.
func verify(answer []byte, lists [][]int) error {
	tokens := slices.Concat(lists...)
	if len(answer) != len(tokens)*width*4 {
		return fmt.Errorf("the answer to %d tokens has %d bytes", len(tokens), len(answer))
	}
	for k := range len(tokens) * width {
		token, column := tokens[k/width], k%width
		if got := math.Float32frombits(binary.NativeEndian.Uint32(answer[4*k:])); got != weight(token, column) {
			return fmt.Errorf("column %d of token %d is %v, and should be %v", column, token, got, weight(token, column))
		}
	}
	return nil
}
