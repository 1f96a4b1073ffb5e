package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/hostdev"
	"github.com/tensormem/tensormem/pinned"
	"github.com/tensormem/tensormem/view"
)

// trial is the doctor's use of a GPU. Closing the device frees all that it makes.
type trial struct {
	dev    *hostdev.Device
	stream *hostdev.Stream
	sent   []byte
}

// try uses each feature of a GPU once, and updates its description with what the driver turns out to refuse.
func try(info *hostdev.Info) (err error) {
	t := trial{sent: make([]byte, 1<<20)}
	_, _ = rand.NewChaCha8([32]byte{}).Read(t.sent) // it never fails
	if t.dev, err = hostdev.Open(info.Ordinal); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, t.dev.Close()) }()
	if t.stream, err = t.dev.NewStream(); err != nil {
		return err
	}
	for _, step := range []func() error{t.roundTrip, t.batch, t.grow, t.loadKernels} {
		if err := step(); err != nil {
			return err
		}
	}
	*info = t.dev.Info()
	return nil
}

// arrived checks that a device tensor holds the first of the bytes that were sent.
func (t *trial) arrived(device view.Tensor) error {
	got := make([]byte, device.Len())
	if err := hostdev.Download(t.stream, view.Must(view.Of(got, -1)), device); err != nil {
		return err
	}
	if !bytes.Equal(got, t.sent[:len(got)]) {
		return errors.New("the bytes that came back are not those that were sent")
	}
	return nil
}

func (t *trial) roundTrip() error {
	pin, err := pinned.New(t.dev, arena.Options{})
	if err != nil {
		return err
	}
	host, err := view.Must(view.Of(t.sent, -1)).Clone(pin)
	if err != nil {
		return err
	}
	device, err := view.Uninit[byte](t.dev, len(t.sent))
	if err != nil {
		return err
	}
	if err := hostdev.Upload(t.stream, device, host); err != nil {
		return err
	}
	return t.arrived(device.Tensor())
}

// batch sends the inputs of a request, which go in one call where the driver allows.
func (t *trial) batch() error {
	const inputs, length = 8, 1000
	declared := make([]hostdev.Binding, inputs)
	for k := range declared {
		declared[k] = hostdev.Binding{Name: fmt.Sprint(k), Role: hostdev.In, DType: dtype.U8, Max: []int{length}}
	}
	bindings, err := t.dev.NewBindings(declared...)
	if err != nil {
		return err
	}
	request := bindings.Begin()
	for _, b := range declared {
		input, err := request.SetInput(b.Name, length)
		if err == nil {
			err = view.Copy(input, view.Must(view.Over(t.sent, 0, length)))
		}
		if err != nil {
			return err
		}
	}
	if err := request.Upload(t.stream); err != nil {
		return err
	}
	return t.arrived(bindings.List()[inputs-1].Device)
}

func (t *trial) grow() error {
	if !t.dev.Info().CanGrow {
		return nil
	}
	g, err := t.dev.NewGrowable(dtype.U8, len(t.sent))
	if err == nil {
		_, err = g.Resize(len(t.sent))
	}
	if err == nil {
		err = hostdev.Upload(t.stream, g, view.Must(view.Of(t.sent, -1)))
	}
	if err != nil {
		return err
	}
	return t.arrived(g.Tensor())
}

// loadKernels also checks each kernel against the CPU.
func (t *trial) loadKernels() error { return t.dev.LoadKernels(context.Background()) }
