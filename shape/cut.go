package shape

import (
	"fmt"
	"strconv"
	"strings"
)

// Selector says what [Layout.Cut] keeps of one axis. The zero value is [All].
type Selector struct {
	kind   selectorKind
	lo, hi int
}

type selectorKind uint8

const (
	selectFrom selectorKind = iota
	selectRange
	selectIndex
	selectEllipsis
)

// Index keeps index i of an axis and drops the axis, as NumPy's [i] does.
func Index(i int) Selector { return Selector{selectIndex, i, i + 1} }

// Range keeps the indices [lo, hi) of an axis. Unlike NumPy's [lo:hi], it is an error for them to reach past the axis.
func Range(lo, hi int) Selector { return Selector{selectRange, lo, hi} }

// From keeps the indices of an axis from lo to its end.
func From(lo int) Selector { return Selector{kind: selectFrom, lo: lo} }

// All keeps a whole axis.
func All() Selector { return Selector{} }

// Ellipsis keeps as many whole axes as it takes for the selectors after it to apply to the last ones, as NumPy's [...] does.
func Ellipsis() Selector { return Selector{kind: selectEllipsis} }

// String gives NumPy's notation: "3", "2:5", "2:", ":" or "...".
func (s Selector) String() string {
	switch {
	case s == All():
		return ":"
	case s.kind == selectFrom:
		return strconv.Itoa(s.lo) + ":"
	case s.kind == selectRange:
		return strconv.Itoa(s.lo) + ":" + strconv.Itoa(s.hi)
	case s.kind == selectIndex:
		return strconv.Itoa(s.lo)
	}
	return "..."
}

// Cut indexes and slices several axes at once, with one selector for each axis from the first. Axes that get none are kept whole.
func (l *Layout) Cut(selectors ...Selector) error {
	if l == nil {
		return errNilLayout
	}
	byAxis, err := l.spread(selectors)
	if err != nil {
		return err
	}
	cut, total, skipped := Layout{offset: l.offset}, 1, 0
	for axis, n := range l.shape.dims[:l.shape.rank] {
		s := byAxis[axis]
		if s.kind == selectFrom {
			s.hi = n
		}
		if s.lo < 0 || s.lo > s.hi || s.hi > n {
			return fmt.Errorf("shape: cut %s by %s: axis %d has length %d: %w", l.shape.String(), notation(selectors), axis, n, ErrRange)
		}
		total *= s.hi - s.lo
		skipped += s.lo * l.strides[axis]
		if s.kind != selectIndex {
			cut.shape.dims[cut.shape.rank], cut.strides[cut.shape.rank] = s.hi-s.lo, l.strides[axis]
			cut.shape.rank++
		}
	}
	cut.shape.last = total - 1
	if total > 0 { // an empty result keeps its offset, for L1 and L2
		cut.offset += skipped
	}
	*l = cut
	return nil
}

// spread gives each axis its selector.
func (l *Layout) spread(selectors []Selector) (byAxis [MaxRank]Selector, err error) {
	var last []Selector
	first, hasEllipsis := selectors, false
	for k, s := range selectors {
		if s.kind != selectEllipsis {
			continue
		}
		if hasEllipsis {
			return byAxis, fmt.Errorf("shape: cut %s: more than one ellipsis: %w", l.shape.String(), ErrInvalid)
		}
		first, last, hasEllipsis = selectors[:k], selectors[k+1:], true
	}
	if n := len(first) + len(last); n > l.shape.rank {
		return byAxis, fmt.Errorf("shape: cut %s: %d selectors for %d axes: %w", l.shape.String(), n, l.shape.rank, ErrRange)
	}
	copy(byAxis[:], first)
	copy(byAxis[l.shape.rank-len(last):], last)
	return byAxis, nil
}

// notation prints selectors without making them escape, which would cost successful calls an allocation.
func notation(selectors []Selector) string {
	parts := make([]string, len(selectors))
	for k, s := range selectors {
		parts[k] = s.String()
	}
	return "[" + strings.Join(parts, ",") + "]"
}
