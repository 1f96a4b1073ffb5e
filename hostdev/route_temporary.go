package hostdev

import (
	"cmp"
	"math"

	"github.com/tensormem/tensormem/internal/hostcopy"
	"github.com/tensormem/tensormem/internal/plan"
)

// runViaDevice reads all of the source into a dense temporary on the stream's device, and copies that to the destination. The
// half that reaches another device only moves elements, in the order that suits that side.
func (j *job) runViaDevice(t *plan.Task) (outcome, error) {
	var in, out plan.Task
	switch whole := *t; {
	case j.dst.peer != 0:
		splitWithRepeats(t, &in, &out)
	case j.src.peer != 0:
		whole.OrderBySource()
		whole.Split(&in, &out, false)
	default:
		whole.Split(&in, &out, true)
	}
	var between temporary
	defer between.close()
	if err := between.openOnDevice(j.ctx, j.stream, bufferSize(&in)); err != nil {
		return outcome{}, err
	}
	if first, err := new(j.between(&between.operand, &j.src)).run(&in); err != nil {
		return outcome{wrote: first.wrote && failedInDriver(err)}, err
	}
	return new(j.between(&j.dst, &between.operand)).run(&out)
}

// runViaHost downloads the source as it is, and lets the CPU do the rest on its way to the destination. It goes piece by piece,
// unless a value may not fit: then all of it waits on the host, so that a refusal has written nothing.
func (j *job) runViaHost(t *plan.Task) (done outcome, err error) {
	whole, limit := *t, cmp.Or(j.stream.chunkSize, pinnedTemporaries)*8/t.From.Bits()
	if !t.To.IsPacked() { // 4-bit elements keep the destination's order, so that no piece ends inside a byte
		whole.OrderBySource()
	}
	if hostcopy.CanFail(t) {
		limit = math.MaxInt - 1
	}
	cuts := whole.Plan.Chunks(limit)
	var piece plan.Task
	for i := 0; i < cuts.Count() && err == nil; i++ {
		whole.Piece(&cuts, i, &piece)
		err = done.add(j.pieceViaHost(&piece))
	}
	return done, err
}

func (j *job) pieceViaHost(piece *plan.Task) (outcome, error) {
	var in, out plan.Task
	piece.Split(&in, &out, false)
	var between temporary
	defer between.close()
	if err := between.openOnHost(j.ctx, j.stream, bufferSize(&in), pinnedTemporaries); err != nil {
		return outcome{}, err
	}
	first, err := new(j.between(&between.operand, &j.src)).run(&in)
	if err == nil {
		err = first.last.Wait(j.ctx)
	}
	if err != nil {
		return outcome{wrote: first.wrote && failedInDriver(err)}, err
	}
	if between.pinned {
		j.stream.staged.Add(int64(bufferSize(&in)))
	}
	if j.dst.onDevice() {
		between.pinned = false // it is packed again, so that no queued work holds more staging than the stream's bound
		return new(j.between(&j.dst, &between.operand)).run(&out)
	}
	if err := j.awaitDestination(&out); err != nil {
		return outcome{}, err
	}
	return j.unpackFrom(&between.operand, &out)
}
