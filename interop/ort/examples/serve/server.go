package main

import (
	"errors"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/interop/ort"
	"github.com/tensormem/tensormem/view"
)

// server answers one request at a time.
type server struct {
	memory  *arena.Arena
	binding *ort.Binding
	in, out view.View[float32] // for the largest batch
}

func newServer(m *model, largest int) (s *server, err error) {
	s = new(server)
	if s.memory, err = arena.New(arena.Options{}); err != nil {
		return nil, err
	}
	s.in, err = view.Uninit[float32](s.memory, m.in.dims(largest)...)
	if err == nil {
		s.out, err = view.Uninit[float32](s.memory, m.out.dims(largest)...)
	}
	if err == nil {
		s.binding, err = ort.Bind(m.session, []string{m.in.name}, []string{m.out.name}, ort.Options{CacheSize: 2 * largest})
	}
	if err != nil {
		return nil, errors.Join(err, s.memory.Close())
	}
	return s, nil
}

// answer runs a batch of n rows. The result is valid until the next call.
func (s *server) answer(n int, request []float32) ([]float32, error) {
	in, err := s.in.Slice(0, 0, n)
	if err != nil {
		return nil, err
	}
	out, err := s.out.Slice(0, 0, n)
	if err != nil {
		return nil, err
	}
	data, err := in.Data()
	if err != nil {
		return nil, err
	}
	copy(data, request) // where a real server decodes its request
	if err := s.binding.Run([]view.Tensor{in.Tensor()}, []view.Tensor{out.Tensor()}); err != nil {
		return nil, err
	}
	return out.ConstData()
}

func (s *server) close() { _, _ = s.binding.Close(), s.memory.Close() }
