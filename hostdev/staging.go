package hostdev

import (
	"context"

	"github.com/tensormem/tensormem/internal/mem"
	"github.com/tensormem/tensormem/internal/plan"
)

// These bound the staging that queued work still uses after its call is done with it: the chunks of uploads, and those of
// cancelled downloads. A stream may have streamStaging bytes of it. Once all of a device's streams have deviceStaging, each is
// down to one chunk. A stream waits only for its own work, so a stalled one holds up no other.
const (
	streamStaging = 16 << 20
	deviceStaging = 48 << 20
)

// sendStaged has fill write a chunk of size bytes of staging, and queues a normal task that converts nothing from there to target.
func (j *job) sendStaged(target *operand, t *plan.Task, size int, f facts, fill func(chunk operand) error) (outcome, error) {
	var chunk temporary
	defer chunk.close()
	if err := chunk.openStaging(j.ctx, j.stream, size); err != nil {
		return outcome{}, err
	}
	chunk.Ref().Bytes()[size-1] = 0 // an odd number of 4-bit elements leaves half of it unwritten
	if err := fill(chunk.operand); err != nil {
		return outcome{}, err
	}
	sending := j.between(target, &chunk.operand)
	var uses [2]mem.Access
	writing(&uses[0], target, t)
	uses[1].SetDense(chunk.Ref(), 0, size, mem.Read)
	done, err := j.stream.submit(j.ctx, uses[:], func(o op) error { return o.copy(sending.ends(), t, f) })
	if err == nil {
		j.stream.staged.Add(int64(size))
	}
	return done, err
}

// makeRoom waits for the stream's oldest work until it may stage size more bytes.
func (s *Stream) makeRoom(ctx context.Context, size int) error {
	device, more := s.device.streams, int64(size)
	if device.Staged()+more > deviceStaging {
		mem.Poll()
	}
	for {
		if own := s.queue.Staged(); own == 0 || own+more <= streamStaging && device.Staged()+more <= deviceStaging {
			return nil
		}
		if err := s.queue.Oldest().Wait(ctx); err != nil {
			return err
		}
	}
}
