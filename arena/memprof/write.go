package memprof

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"os"
	"runtime"
	"time"

	"github.com/google/pprof/profile"
)

// Write writes the profile as the compressed protocol buffer that go tool pprof reads. The figures are current: they wait for
// no garbage collection. It fails if [Start] was never called, since an empty profile would pass for a program with no leak.
func Write(w io.Writer) error {
	data, err := encode()
	if err == nil {
		_, err = w.Write(data)
	}
	if err != nil {
		return fmt.Errorf("memprof: write: %w", err)
	}
	return nil
}

// Handler serves what [Write] writes. Nothing is mounted for you: a profile names the program's functions and files.
func Handler() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		data, err := encode()
		if err != nil {
			w.Header().Set("X-Go-Pprof", "1") // go tool pprof then shows the message
			http.Error(w, "memprof: "+err.Error(), http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Content-Type", "application/octet-stream")
		w.Header().Set("Content-Disposition", `attachment; filename="tensors.pprof"`)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		_, _ = w.Write(data) // it fails only if the client has gone
	})
}

// encode compresses into memory, because package profile drops the error of its last write.
func encode() ([]byte, error) {
	profiler.Lock()
	r := profiler.current
	profiler.Unlock()
	if r == nil {
		return nil, errors.New("there is no profile until memprof.Start is called")
	}
	b := newBuilder(r.rate.Load())
	for _, s := range r.snapshot() {
		b.add(&s)
	}
	var out bytes.Buffer
	err := b.profile.Write(&out)
	return out.Bytes(), err
}

// builder makes a profile that is symbolized already, so that reading it needs no binary.
type builder struct {
	profile   *profile.Profile
	functions map[line]*profile.Function // by a line whose number is 0
	locations map[line]*profile.Location
}

type line struct {
	function, file string
	number         int
}

func newBuilder(rate int64) *builder {
	executable, _ := os.Executable() // it only titles reports
	return &builder{
		profile: &profile.Profile{
			SampleType: []*profile.ValueType{
				{Type: "alloc_objects", Unit: "count"},
				{Type: "alloc_space", Unit: "bytes"},
				{Type: "inuse_objects", Unit: "count"},
				{Type: "inuse_space", Unit: "bytes"},
			},
			DefaultSampleType: "inuse_space",
			PeriodType:        &profile.ValueType{Type: "space", Unit: "bytes"},
			Period:            rate,
			TimeNanos:         time.Now().UnixNano(),
			Mapping: []*profile.Mapping{{
				ID: 1, File: executable, HasFunctions: true, HasFilenames: true, HasLineNumbers: true, HasInlineFrames: true,
			}},
		},
		functions: map[line]*profile.Function{},
		locations: map[line]*profile.Location{},
	}
}

func (b *builder) add(s *site) {
	sample := &profile.Sample{
		Value: []int64{int64(math.Round(s.alloc.objects)), s.alloc.bytes, int64(math.Round(s.inUse.objects)), s.inUse.bytes},
		Label: map[string][]string{"memory": {s.memory.String()}},
	}
	if s.arena != "" {
		sample.Label["arena"] = []string{s.arena}
	}
	if s.Hold {
		sample.Label["state"] = []string{"held"}
	}
	for _, f := range s.Stack.Frames() {
		if f.Function != "runtime.goexit" {
			sample.Location = append(sample.Location, b.location(&f))
		}
	}
	b.profile.Sample = append(b.profile.Sample, sample)
}

// location gives each frame its own, inlined or not: the library's frames may share a program counter with the caller's.
func (b *builder) location(f *runtime.Frame) *profile.Location {
	at := line{f.Function, f.File, f.Line}
	l := b.locations[at]
	if l == nil {
		l = &profile.Location{
			ID:      uint64(len(b.locations) + 1),
			Mapping: b.profile.Mapping[0],
			Line:    []profile.Line{{Function: b.function(f), Line: int64(f.Line)}},
		}
		b.locations[at], b.profile.Location = l, append(b.profile.Location, l)
	}
	return l
}

func (b *builder) function(f *runtime.Frame) *profile.Function {
	at := line{function: f.Function, file: f.File}
	fn := b.functions[at]
	if fn == nil {
		fn = &profile.Function{ID: uint64(len(b.functions) + 1), Name: f.Function, SystemName: f.Function, Filename: f.File}
		b.functions[at], b.profile.Function = fn, append(b.profile.Function, fn)
	}
	return fn
}
