package main

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/dustin/go-humanize"

	"github.com/tensormem/tensormem/hostdev"
	"github.com/tensormem/tensormem/view"
)

// step is the elements sent between two updates of the progress line. An upload of any size would do as well.
const step = 16 << 20

func size(weights []weight) (total uint64) {
	for _, w := range weights {
		total += uint64(w.tensor.Size())
	}
	return total
}

// upload returns copies of the weights on dev, which live until it is closed.
func upload(dev *hostdev.Device, weights []weight, progress io.Writer) (loaded []weight, err error) {
	s, err := dev.NewStream()
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, s.Close()) }()

	total, sent, shown := size(weights), uint64(0), -1
	advance := func(bytes int) {
		sent += uint64(bytes)
		if percent := int(100 * sent / total); percent != shown {
			shown = percent
			fmt.Fprintf(progress, "\rloading %s: %3d%%", humanize.IBytes(total), percent)
		}
	}
	defer func() {
		if shown >= 0 {
			fmt.Fprintln(progress)
		}
	}()
	for _, w := range weights {
		t, err := send(s, w.tensor, advance)
		if err != nil {
			return nil, fmt.Errorf("tensor %q: %w", w.name, err)
		}
		loaded = append(loaded, weight{w.name, t})
	}
	return loaded, s.Sync(context.Background())
}

func send(s *hostdev.Stream, src view.Tensor, advance func(bytes int)) (view.Tensor, error) {
	dst, err := view.UninitTensor(s.Device(), src.DType(), src.Shape().Dims()...)
	for at := 0; at < src.Len() && err == nil; at += step {
		n := min(step, src.Len()-at)
		part := view.Must(src.Window(at, n))
		if err = hostdev.UploadAsync(s, view.Must(dst.Window(at, n)), part); err == nil {
			advance(part.Size())
		}
	}
	return dst, err
}
