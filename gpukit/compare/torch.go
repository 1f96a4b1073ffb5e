package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"

	"github.com/tensormem/tensormem/internal/bench/measure"
	"github.com/tensormem/tensormem/internal/bench/transfer"
	"github.com/tensormem/tensormem/view"
)

var errNoTorch = errors.New("it is not installed for this GPU")

// torch is pytorch.py in a process of its own, which takes its turns when it is told to.
type torch struct {
	banner  string
	process *exec.Cmd
	orders  io.WriteCloser
	replies *json.Decoder
	gone    bool // it has stopped answering
}

// order is either work to prepare, or one of the ways to do the work that was last prepared.
type order struct {
	Prepare *work  `json:"prepare,omitempty"`
	Way     string `json:"way,omitempty"`
	Times   int    `json:"times,omitempty"`
}

type reply struct {
	Banner, Missing, Error string
	Ways                   []string
}

// work describes something that both sides do. Kind says which other fields count.
type work struct {
	Kind string `json:"kind"`
	Dims []int  `json:"dims"` // zeros, request
	Path string `json:"path"` // checkpoint

	// The rest is for a copy.
	Dst    side      `json:"dst"`
	Src    side      `json:"src"`
	To     []int     `json:"to"`
	From   []int     `json:"from"`
	Scale  []float32 `json:"scale"`
	Offset []float32 `json:"offset"`
	Repeat bool      `json:"repeat"` // or else any padding is zeros
	Queued bool      `json:"queued"`
}

type side struct {
	Memory  string `json:"memory"`
	DType   string `json:"dtype"`
	Buffer  int    `json:"buffer"`
	Offset  int    `json:"offset"`
	Dims    []int  `json:"dims"`
	Strides []int  `json:"strides"`
}

func copyWork(t *transfer.Transfer) work {
	describe := func(s *transfer.Side) side {
		return side{s.Location.String(), s.DType.String(), s.Buffer, s.Layout.Offset(), s.Layout.Shape().Dims(), s.Layout.Strides()}
	}
	return work{
		Kind: "copy", Dst: describe(&t.Dst), Src: describe(&t.Src), To: t.To, From: t.From, Scale: t.Scale, Offset: t.Offset,
		Repeat: t.Tail == view.PadRepeat, Queued: t.Wait == transfer.Queued,
	}
}

func startTorch(command []string) (t *torch, err error) {
	if _, err := exec.LookPath(command[0]); err != nil {
		return nil, fmt.Errorf("%w: %w", errNoTorch, err)
	}
	t = &torch{process: exec.Command(command[0], command[1:]...)}
	t.process.Stderr = os.Stderr
	if t.orders, err = t.process.StdinPipe(); err != nil {
		return nil, err
	}
	replies, err := t.process.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := t.process.Start(); err != nil {
		return nil, err
	}
	t.replies = json.NewDecoder(replies)
	first, err := t.listen()
	if first.Missing != "" {
		err = fmt.Errorf("%w: %s", errNoTorch, first.Missing)
	}
	if err != nil {
		return nil, errors.Join(err, t.close())
	}
	t.banner = first.Banner
	return t, nil
}

func (t *torch) listen() (r reply, err error) {
	if err := t.replies.Decode(&r); err != nil {
		t.gone = true
		return r, fmt.Errorf("no reply from the PyTorch script: %w", err)
	}
	if r.Error != "" {
		return r, errors.New("PyTorch: " + r.Error)
	}
	return r, nil
}

func (t *torch) ask(o order) (reply, error) {
	if err := json.NewEncoder(t.orders).Encode(o); err != nil {
		t.gone = true
		return reply{}, fmt.Errorf("no reply from the PyTorch script: %w", err)
	}
	return t.listen()
}

// prepare returns PyTorch's ways to do some work, which last until the next call. There are none if t is nil or has ended, or if
// a package is missing. A turn includes one exchange over the pipes, which is a few thousandths of it.
func (t *torch) prepare(w work) (cases []measure.Case, err error) {
	if t == nil || t.gone {
		return nil, nil
	}
	r, err := t.ask(order{Prepare: &w})
	for _, way := range r.Ways {
		cases = append(cases, measure.Case{Name: way, Run: func(n int) error {
			_, err := t.ask(order{Way: way, Times: n})
			return err
		}})
	}
	return cases, err
}

func (t *torch) close() error { return errors.Join(t.orders.Close(), t.process.Wait()) }
