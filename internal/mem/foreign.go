package mem

// foreign is the block of memory that is someone else's.
type foreign struct {
	Block
	release func()
}

// Foreign returns a reference to size bytes of outside memory. release, which may be nil, runs once: when the reference
// has been freed and nothing holds it.
func Foreign(origin *Origin, region Region, size int, release func()) (r Ref) {
	f := &foreign{release: release}
	f.Owner, f.Origin = f, origin
	origin.Lo, origin.Hi = region.Start(), region.Start()+uintptr(size)
	r.Set(&f.Block, 0, &region, size)
	return r
}

// Free implements Owner.
func (f *foreign) Free() { f.Reclaim(true) }

// Drain implements Owner. No allocator polls on behalf of this memory, so a goroutine sees its transfers out.
func (f *foreign) Drain() {
	if fences := f.Pending(nil); len(fences) > 0 && f.release != nil {
		go func() {
			_ = WaitAll(fences) // after a failure the device may still touch the memory, so it is never released
		}()
	}
}

// Reclaim implements Owner.
func (f *foreign) Reclaim(bool) {
	if f.release != nil {
		f.release()
	}
}

// FillWith sets Fill from an outsider's function, which may be nil.
func (p *Origin) FillWith(fill func(address uintptr, size int, value byte) error) {
	if fill != nil {
		p.Fill = func(r Ref, value byte) error { return fill(r.Address(), r.Size(), value) }
	}
}

// Lend tells whoever cares that the caller's hold on r is, or is no longer, an outside consumer's.
func (r *Ref) Lend(change int) {
	if b := r.block; b != nil && b.Origin.Lend != nil {
		b.Origin.Lend(change)
	}
}
