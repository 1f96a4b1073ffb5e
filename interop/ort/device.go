package ort

import (
	"fmt"
	"strconv"

	"github.com/tensormem/tensormem/hostdev"
	"github.com/tensormem/tensormem/interop/ort/internal/capi"
	"github.com/tensormem/tensormem/view"
)

// CUDAOptions returns the options that make the runtime's CUDA provider run on a stream and its device. Add any others
// to the map, and pass it to onnx.CUDAProviderOptions.Update in one call. The stream must outlive the session.
func CUDAOptions(s *hostdev.Stream) (map[string]string, error) {
	if err := checkStream(s); err != nil {
		return nil, fmt.Errorf("ort: CUDA options: %w", err)
	}
	info := s.Device().Info()
	if info.Emulated {
		return nil, fmt.Errorf("ort: CUDA options: the stream's device is emulated: %w", hostdev.ErrNoDevice)
	}
	return map[string]string{
		"device_id":               strconv.Itoa(info.Ordinal),
		"has_user_compute_stream": "1",
		"user_compute_stream":     strconv.FormatUint(uint64(s.Handle()), 10),
	}, nil
}

// checkStream fails for a stream that is nil, zero or closed.
func checkStream(s *hostdev.Stream) error {
	_, err := s.Record()
	return err
}

// memories is the kinds of memory that a session has, on the device of a binding's stream.
type memories struct {
	host, pinned, device capi.Memory // the last two exist only if the session works on that device
	stream               *hostdev.Stream
}

// init asks the session what it has. usesDevice is whether it reads an input or writes an output on any device. An allocator
// alone proves nothing: a session of the CPU may share those of the environment, and would write to a device address.
func (m *memories) init(api *capi.API, session capi.Session, s *hostdev.Stream, usesDevice bool) (err error) {
	m.stream = s
	if m.host, err = api.NewMemory(view.Host, 0); err != nil || s == nil || !usesDevice {
		return err
	}
	for where, memory := range map[view.Location]*capi.Memory{view.Pinned: &m.pinned, view.Device: &m.device} {
		found, err := api.NewMemory(where, s.Device().Info().Ordinal)
		switch {
		case err != nil:
			return err
		case session.Allocates(found):
			*memory = found
		default:
			found.Release()
		}
	}
	return nil
}

// get returns the session's memory of a kind. The runtime crashes on an output in memory that the session lacks.
func (m *memories) get(where view.Location) (capi.Memory, error) {
	var found capi.Memory
	switch where {
	case view.Host:
		found = m.host
	case view.Pinned:
		found = m.pinned
	case view.Device:
		found = m.device
	default:
		return found, fmt.Errorf("location %d is unknown: %w", where, view.ErrLocation)
	}
	switch {
	case found.Exists():
		return found, nil
	case m.stream == nil:
		return found, fmt.Errorf("%s memory needs Options.Stream: %w", where, view.ErrLocation)
	}
	return found, fmt.Errorf("%s memory needs a session that has an input or output on CUDA device %d: %w",
		where, m.stream.Device().Info().Ordinal, view.ErrLocation)
}

func (m *memories) release() {
	m.host.Release()
	m.pinned.Release()
	m.device.Release()
}
