package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"

	"github.com/tensormem/tensormem/internal/bench/measure"
)

var errNoTorch = errors.New("it is not installed for this GPU")

// torch is pytorch.py in a process of its own, which takes its turns when it is told to.
type torch struct {
	banner  string
	process *exec.Cmd
	orders  io.WriteCloser
	replies *json.Decoder
}

type order struct {
	Transfer string `json:"transfer"`
	Way      string `json:"way"`
	Shape    []int  `json:"shape"`
	Times    int    `json:"times"`
}

type reply struct{ Banner, Missing string }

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
		return r, fmt.Errorf("no reply from the PyTorch script: %w", err)
	}
	return r, nil
}

// cases returns PyTorch's ways to make a transfer, or none if t is nil. A turn includes one exchange over the pipes,
// which is about a thousandth of it.
func (t *torch) cases(transfer string, shape []int, ways ...string) (cases []measure.Case) {
	if t == nil {
		return nil
	}
	for _, way := range ways {
		cases = append(cases, measure.Case{Name: "PyTorch " + way, Run: func(n int) error {
			if err := json.NewEncoder(t.orders).Encode(order{transfer, way, shape, n}); err != nil {
				return err
			}
			_, err := t.listen()
			return err
		}})
	}
	return cases
}

func (t *torch) close() error { return errors.Join(t.orders.Close(), t.process.Wait()) }
