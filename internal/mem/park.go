package mem

// An owner can make a live block sticky. From then on a Free that finds it neither held nor watched only parks it, and does not
// tell the owner, and Unpark begins its next generation. Each is one atomic operation. The owner learns what happened when it
// unsticks the block, which it must also do in Drain.

// Stick makes b sticky. It is called before the current generation is handed out.
func (b *Block) Stick() { b.state.Or(sticky) }

// Parked returns a ticket for Unpark, if b is parked. No two stays have the same ticket.
func (b *Block) Parked() (ticket uint64, ok bool) {
	s := b.state.Load()
	return s, s&parked != 0
}

// Unpark makes b live again if it has been parked ever since the ticket, and returns its generation.
func (b *Block) Unpark(ticket uint64) (gen uint64, ok bool) {
	return ticket & genBits, b.state.CompareAndSwap(ticket, ticket&^parked)
}

// Unstick ends Stick, which was called in generation since. It returns the last generation to have been handed out, how many
// came before it from since on, and whether it has ended by parking. In that case the block is the owner's, as after Owner.Free.
func (b *Block) Unstick(since uint64) (last uint64, before int64, wasParked bool) {
	s := b.state.And(^uint64(sticky | parked))
	if last = s & genBits; s&(parked|draining) != 0 {
		last -= oneGen
	}
	return last, int64((last - since) / oneGen), s&parked != 0
}
