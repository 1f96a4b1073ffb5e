package spanmap

// rebuiltFill leaves room in rebuilt nodes, so that the next insertions do not split them all.
const rebuiltFill = fanout * 3 / 4

// tree is a B-tree over the whole address space. Nodes split but never merge,
// and overwritten subtrees are abandoned. Instead the tree is rebuilt from its
// live pieces each time that its nodes double, which bounds height and storage
// at an amortised constant cost.
type tree struct {
	root    *node
	height  int     // levels below the root
	nodes   []*node // nodes[used:] are spare
	used    int
	budget  int // the value of used beyond which to rebuild
	scratch []piece
}

// reset leaves one gap.
func (t *tree) reset() { t.build(append(t.scratch[:0], piece{})) }

func (t *tree) set(lo, hi uintptr, seq, done uint64) {
	t.assign(t.root, t.height, lo, hi, endOfSpace, seq)
	if t.root.count > fanout {
		t.root = t.newNode(t.split(t.root))
		t.height++
	}
	if t.used > t.budget {
		t.build(t.root.appendLive(t.scratch[:0], done))
	}
}

// assign gives seq to [lo,hi), which lies within n. It may leave n overfull.
func (t *tree) assign(n *node, height int, lo, hi, end uintptr, seq uint64) {
	if height == 0 {
		n.overwrite(lo, hi, end, seq)
		return
	}
	for i := n.find(lo); lo < hi; i++ {
		p, stop := &n.pieces[i], n.stop(i, end)
		if p.start == lo && stop <= hi {
			j := i + 1
			for ; j < n.count && n.stop(j, end) <= hi; j++ {
				stop = n.stop(j, end)
			}
			n.replace(i, j, piece{start: lo, seq: seq})
			lo = stop
			continue
		}
		// Pieces are cut only in leaves: inner nodes that filled up any faster
		// than their children split would unbalance the tree.
		if p.child == nil {
			p.child = t.newNode(*p)
		}
		t.assign(p.child, height-1, lo, min(hi, stop), stop, seq)
		p.seq = seq
		if p.child.count > fanout {
			left, right := t.split(p.child)
			n.replace(i, i+1, left, right)
			i++
		}
		lo = stop
	}
}

func (t *tree) split(n *node) (left, right piece) {
	half := n.count / 2
	sibling := t.newNode(n.pieces[half:n.count]...)
	n.count = half
	return n.summary(), sibling.summary()
}

// build replaces the tree with one of the given undivided pieces, which it consumes.
func (t *tree) build(level []piece) {
	t.scratch, t.used, t.height = level, 0, 0
	for ; len(level) > fanout; t.height++ {
		above := level[:0]
		for i := 0; i < len(level); i += rebuiltFill {
			above = append(above, t.newNode(level[i:min(i+rebuiltFill, len(level))]...).summary())
		}
		level = above
	}
	t.root = t.newNode(level...)
	t.budget = 2 * t.used
}

func (t *tree) newNode(pieces ...piece) *node {
	if t.used == len(t.nodes) {
		t.nodes = append(t.nodes, new(node))
	}
	n := t.nodes[t.used]
	t.used++
	n.count = copy(n.pieces[:], pieces)
	return n
}
