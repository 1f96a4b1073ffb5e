// Package mapped gives read-only tensors over a file, without reading it into memory.
//
//	f, err := mapped.Open("weights.bin")
//	defer f.Close()
//	w, err := f.Tensor(200, dtype.BF16, 4096, 4096) // from byte 200
//	err = hostdev.Upload(s, onDevice, w)
//
// An upload stages one chunk at a time and then gives that chunk's pages back to the system, so the memory that it takes
// does not grow with the file.
//
// The tensors show the file as it is now, so it should not be written while it is open. If it is cut short, copies and
// uploads of what is gone fail with [view.ErrFault], and so does Close. Raw slices are not checked: reading one past the
// file's new end crashes the program.
package mapped

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"sync"
	"syscall"

	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/internal/mem"
	"github.com/tensormem/tensormem/internal/osmem"
	"github.com/tensormem/tensormem/internal/tensor"
	"github.com/tensormem/tensormem/shape"
	"github.com/tensormem/tensormem/view"
)

// File is a mapped file, from [Open]. It is safe for concurrent use, and must not be copied. The mapping lasts until
// Close: the garbage collector never ends it.
type File struct {
	file  *os.File
	bytes []byte
	ref   mem.Ref

	mu       sync.Mutex
	changed  sync.Cond // of unmapped
	unmapped bool
	failure  error // of unmapping
}

// Open maps the whole of a regular file, which may be empty.
func Open(path string) (*File, error) {
	f, err := open(path)
	if err != nil {
		return nil, fmt.Errorf("mapped: open %q: %w", path, err)
	}
	return f, nil
}

func open(path string) (*File, error) {
	// Without O_NONBLOCK, opening a named pipe waits for a writer.
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, cause.Err // the caller gives the path, quoted
	} else if err != nil {
		return nil, err
	}
	f := &File{file: file}
	if f.bytes, err = mapWhole(file); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	f.changed.L = &f.mu
	whole := tensor.Unmanaged(f.bytes)
	place := &mem.Origin{Name: "mapped file", Evict: f.evict}
	place.Verify = func(end uintptr) error { return f.reaches(int64(end - whole.Address())) }
	f.ref = mem.Foreign(place, whole.Region(), len(f.bytes), f.unmap)
	f.ref.SetReadOnly()
	return f, nil
}

func mapWhole(file *os.File) ([]byte, error) {
	info, err := file.Stat()
	switch {
	case err != nil:
		return nil, err
	case info.IsDir():
		return nil, fmt.Errorf("it is a directory: %w", fs.ErrInvalid)
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("a pipe or a device cannot be mapped; save it as a regular file first: %w", fs.ErrInvalid)
	}
	return osmem.MapFile(file, int(info.Size()))
}

// Size is the number of bytes that the file had when it was opened.
func (f *File) Size() int64 { return int64(len(f.bytes)) }

// Tensor returns a dense, read-only tensor over the bytes from offset on, in the machine's byte order. If offset is
// misaligned for the dtype, the tensor can be copied and uploaded but gives no typed slice. It goes stale at Close, and its
// Free does nothing. A range outside the file gives [view.ErrTooSmall].
func (f *File) Tensor(offset int64, dt dtype.DType, dims ...int) (view.Tensor, error) {
	t, err := f.tensor(offset, dt, dims)
	if err != nil {
		return t, fmt.Errorf("mapped: %s%d at byte %d of %q: %w", dt, append([]int{}, dims...), offset, f.file.Name(), err)
	}
	return t, nil
}

func (f *File) tensor(offset int64, dt dtype.DType, dims []int) (t view.Tensor, err error) {
	s, err := shape.New(dims...)
	if err != nil {
		return t, err
	}
	size, err := tensor.Sized(dt, s.Len())
	switch {
	case err != nil:
		return t, err
	case offset < 0:
		return t, fmt.Errorf("the offset is negative: %w", shape.ErrRange)
	case int64(size) > f.Size()-offset:
		return t, fmt.Errorf("it needs %d bytes from there, and the whole file has %d: %w", size, f.Size(), view.ErrTooSmall)
	}
	if err := f.ref.Hold(); err != nil {
		return t, err
	}
	defer f.ref.Drop()
	if err := f.reaches(offset + int64(size)); err != nil {
		return t, err
	}
	return view.FromBuffer(view.Buffer(f.ref.Borrow(int(offset), size)), dt, shape.Dense(s))
}

// ReadAt implements [io.ReaderAt], for parsing headers. It does not go through the mapping, so it cannot fault.
func (f *File) ReadAt(p []byte, offset int64) (int, error) {
	err := f.ref.Hold()
	n := 0
	if err == nil {
		defer f.ref.Drop()
		n, err = f.file.ReadAt(p, offset)
	}
	if err != nil && !errors.Is(err, io.EOF) {
		err = fmt.Errorf("mapped: read %d bytes at byte %d of %q: %w", len(p), offset, f.file.Name(), err)
	}
	return n, err
}

// reaches fails unless the file still has end bytes. The caller holds the mapping.
func (f *File) reaches(end int64) error {
	info, err := f.file.Stat()
	if err == nil && info.Size() < end {
		err = fmt.Errorf("the file was cut from %d to %d bytes while it was mapped: %w", f.Size(), info.Size(), view.ErrFault)
	}
	return err
}

// evict reaches a huge page beyond b on each side, because a fault maps the cached pages around it too, and so brings back
// some that the last chunk dropped.
func (f *File) evict(b []byte) {
	part := tensor.Unmanaged(b)
	lo := int(part.Address() - f.ref.Address())
	if len(b) > 0 {
		osmem.Evict(f.bytes[max(lo-osmem.HugePage, 0):min(lo+len(b)+osmem.HugePage, len(f.bytes))])
	}
}

func (f *File) unmap() {
	err := errors.Join(f.reaches(f.Size()), osmem.UnmapFile(f.bytes), f.file.Close())
	f.mu.Lock()
	defer f.mu.Unlock()
	f.unmapped, f.failure = true, err
	f.changed.Broadcast()
}

// Close makes the file's tensors stale, waits for the copies and uploads that are reading them, and unmaps the file. If
// [view.Tensor.Hold] keeps one, as a DLPack export does, Close returns at once, and the mapping ends with its last use.
// It gives [view.ErrFault] if the file has been cut short. Closing again does nothing.
func (f *File) Close() error {
	err := f.ref.Close()
	f.mu.Lock()
	defer f.mu.Unlock()
	for err == nil && !f.unmapped && f.ref.Block().Unheld() {
		f.changed.Wait()
	}
	err, f.failure = errors.Join(err, f.failure), nil
	if err != nil {
		return fmt.Errorf("mapped: close %q: %w", f.file.Name(), err)
	}
	return nil
}
