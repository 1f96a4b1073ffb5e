package mem

// ShareLedger makes r's uses go in another block's ledger, so that they are ordered with that block's, as an Alias's are. Unlike
// an Alias, r stays live when the other is freed.
//
// r's block is from Foreign, and nothing has used it yet. The caller keeps with held until r's release has run. Queued work holds
// with in place of r's block, so that release does not wait for it.
func (r *Ref) ShareLedger(with *Block) {
	r.block.shared.Store(with)
	r.block.state.Or(busy) // so that every access consults the shared ledger
}
