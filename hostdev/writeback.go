package hostdev

import (
	"fmt"
	"slices"

	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/internal/tensor"
	"github.com/tensormem/tensormem/shape"
	"github.com/tensormem/tensormem/view"
)

// Mode is what the function under [WriteBack] does with a slice.
type Mode uint8

// The modes.
const (
	Read      Mode = iota + 1 // uploaded, and read-only on the device
	Write                     // uploaded and brought back, so elements that are not written keep their values
	Discard                   // only brought back, so every element must be written: the others become unspecified
	ReadWrite                 // uploaded and brought back
)

// Access is a host slice with a shape and a mode, for [WriteBack].
type Access struct {
	host view.Tensor
	mode Mode
	err  error
}

// Use describes a slice for [WriteBack], which reports any mistake. dims are as for [view.Of], but none means one axis.
func Use[T dtype.Element](data []T, mode Mode, dims ...int) Access {
	if len(dims) == 0 {
		dims = []int{len(data)}
	}
	v, err := view.Of(data, dims...)
	return Access{v.Tensor(), mode, err}
}

// pinnedLanding is the most bytes of results that wait in pinned memory. More wait on the Go heap, so that staging stays bounded.
const pinnedLanding = 16 << 20

// WriteBack calls run with a device tensor for each slice, in their order, and returns with the results in the slices. Only what
// the modes require is moved. run queues its work by [Stream.Run] or by transfers, and need not wait for it. The tensors are stale
// once WriteBack returns.
//
// The slices change all together or not at all: results wait in a temporary until the last has arrived, and nothing is written
// if run fails or panics, or a transfer fails. run's error is returned as it is. Two slices that are written may not overlap. One
// that is only read may overlap any, and shows the old values.
func WriteBack(s *Stream, uses []Access, run func(tensors []view.Tensor) error) error {
	if s == nil {
		return failed("write-back", errNoStream)
	}
	w := writeBack{stream: s, uses: slices.Clone(uses)}
	defer w.free()
	for _, step := range []func(int) error{w.check, w.allocate, w.upload} {
		if err := w.each(step); err != nil {
			return err
		}
	}
	if err := run(slices.Clone(w.tensors)); err != nil {
		return err
	}
	for _, step := range []func(int) error{w.download, w.await, w.store} {
		if err := w.each(step); err != nil {
			return err
		}
	}
	return nil
}

// writeBack is one call's state. Its steps each take the index of a slice.
type writeBack struct {
	stream   *Stream
	uses     []Access
	tensors  []view.Tensor // on the device
	landings []view.Tensor // on the host; the zero value for a slice that is only read
	pinned   int           // bytes of landings
	owned    []view.Buffer
}

func (w *writeBack) each(step func(int) error) error {
	for k := range w.uses {
		if err := step(k); err != nil {
			return failed(fmt.Sprintf("write-back of slice %d", k), err)
		}
	}
	return nil
}

func (w *writeBack) check(k int) error {
	u := &w.uses[k]
	if u.err != nil {
		return u.err
	}
	if u.mode < Read || u.mode > ReadWrite {
		return fmt.Errorf("unknown mode %d: %w", u.mode, shape.ErrInvalid)
	}
	for j := range k {
		if other := &w.uses[j]; u.mode != Read && other.mode != Read && tensor.Overlap(inside(&u.host), inside(&other.host)) {
			return fmt.Errorf("it shares memory with slice %d, and both are written: %w", j, view.ErrOverlap)
		}
	}
	return nil
}

// allocate takes all the memory that a slice needs, so that no shortage can waste a run.
func (w *writeBack) allocate(k int) error {
	host := w.uses[k].host
	t, err := w.temporary(w.stream.device, host)
	var landing view.Tensor
	switch {
	case err != nil || w.uses[k].mode == Read:
	case host.Size() <= pinnedLanding-w.pinned:
		w.pinned += host.Size()
		landing, err = w.temporary(w.stream.device.staging, host)
	default:
		landing = host
		err = inside(&landing).Bind(tensor.Unmanaged(make([]byte, host.Size())), host.DType())
	}
	w.tensors, w.landings = append(w.tensors, t), append(w.landings, landing)
	return err
}

func (w *writeBack) temporary(a view.Allocator, like view.Tensor) (view.Tensor, error) {
	t, err := view.UninitTensor(a, like.DType(), like.Shape().Dims()...)
	w.owned = append(w.owned, t.Buffer())
	return borrowed(t), err
}

func (w *writeBack) upload(k int) error {
	t, u := w.tensors[k], &w.uses[k]
	switch u.mode {
	case Discard:
		return nil
	case Read:
		w.tensors[k] = t.ReadOnly()
	case Write, ReadWrite:
	}
	return UploadAsync(w.stream, t, u.host)
}

func (w *writeBack) download(k int) error {
	if w.uses[k].mode == Read {
		return nil
	}
	return DownloadAsync(w.stream, w.landings[k], w.tensors[k])
}

func (w *writeBack) await(k int) error {
	if w.uses[k].mode == Read {
		return nil
	}
	return w.landings[k].Wait()
}

func (w *writeBack) store(k int) error {
	if w.uses[k].mode == Read {
		return nil
	}
	return view.Convert(w.uses[k].host, w.landings[k]) // unlike Copy, it makes a kernel's bools valid for Go
}

func (w *writeBack) free() {
	for _, buffer := range w.owned {
		_ = buffer.Free() // it fails only if the device was closed meanwhile
	}
}
