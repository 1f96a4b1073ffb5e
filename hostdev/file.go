package hostdev

import (
	"sync"

	"github.com/tensormem/tensormem/internal/plan"
)

// fileUpload is an upload from a mapped file. Several goroutines fill chunks at once, and take turns to queue them.
type fileUpload struct {
	job      job
	chunks   chunked
	onDevice operand
	facts    facts
	next     int // the chunk to take

	// turn is held from when a chunk is full until all its work is queued, since the chunks share onDevice.
	turn sync.Mutex
	done outcome
}

// uploadFile copies what it is given, which keeps other uploads' values off the heap.
func (j *job) uploadFile(c *chunked, onDevice *operand, f facts) (outcome, error) {
	u := &fileUpload{job: *j, chunks: *c, onDevice: *onDevice, facts: f}
	err := j.src.File().RunChunks(j.ctx, j.src.Ref().Pointer(), &c.whole, c.count, u.take, u.send)
	return u.done, err
}

func (u *fileUpload) take(piece *plan.Task) bool {
	if u.next == u.chunks.count {
		return false
	}
	u.chunks.piece(u.next, piece)
	u.next++
	return true
}

func (u *fileUpload) send(piece *plan.Task) error {
	waitTurn := sync.OnceFunc(u.turn.Lock)
	sent, err := u.job.uploadPiece(&u.chunks, piece, &u.onDevice, u.facts, waitTurn)
	waitTurn() // if it failed before the chunk was full
	defer u.turn.Unlock()
	return u.done.add(sent, err)
}
