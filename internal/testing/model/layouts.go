package model

import (
	"cmp"
	"fmt"
	"math"
	"math/big"
	"slices"

	"github.com/tensormem/tensormem/shape"
)

// CheckLayouts draws a layout and a chain of derivations, and compares every step with the list.
func CheckLayouts(p Pick) error {
	drawn := Source(p, Dims(p, shape.MaxRank))
	l, err := shape.Strided(drawn.Offset, drawn.Dims, drawn.Strides)
	if err != nil {
		return err
	}
	want := drawn.List()
	if err := sameLayout(&l, want); err != nil {
		return fmt.Errorf("%s: %w", l, err)
	}
	for range p.Between(1, 6) {
		o, was := DrawOp(p, want.Dims), l
		var refusal error
		want, refusal = Apply(o, want)
		err := cmp.Or(Agree(o.Edit(&l), refusal), sameLayout(&l, want))
		_, end := was.Span()
		switch {
		case err != nil:
			return fmt.Errorf("%s of %s gave %s: %w", o, was, l, err)
		case refusal != nil && l != was:
			return fmt.Errorf("%s of %s failed, and left %s", o, was, l)
		case l.Offset() < 0 || l.Offset() > end:
			return fmt.Errorf("%s of %s gave %s, whose offset is outside its parent", o, was, l)
		}
	}
	return nil
}

func sameLayout(l *shape.Layout, want List) error {
	if s, err := shape.New(want.Dims...); err != nil || l.Shape() != s || l.Len() != len(want.At) {
		return fmt.Errorf("%d elements, and the model has %d in %v", l.Len(), len(want.At), want.Dims)
	}
	var got []int
	for index := range l.Shape().Indices() {
		at, err := l.Position(index...)
		if err != nil {
			return err
		}
		got = append(got, at)
	}
	lo, hi := l.Span()
	switch {
	case !slices.Equal(got, want.At):
		return fmt.Errorf("positions %v, and the model has %v", got, want.At)
	case len(got) == 0 && lo != hi, len(got) > 0 && (lo != slices.Min(got) || hi != want.End()):
		return fmt.Errorf("span [%d,%d) of positions %v", lo, hi, got)
	case l.IsContiguous() != want.Contiguous():
		return fmt.Errorf("IsContiguous is %t for positions %v", l.IsContiguous(), got)
	case l.IsDisjoint() != want.nested(), l.IsDisjoint() && !want.Distinct():
		return fmt.Errorf("IsDisjoint is %t for positions %v", l.IsDisjoint(), got)
	}
	return nil
}

// nested is the rule for destinations: with its axes reordered and reversed to suit, the positions only rise.
func (l List) nested() bool {
	strides, axes := l.strides(), make([]int, len(l.Dims))
	for k := range axes {
		if axes[k] = k; strides[k] < 0 {
			l, _ = l.Step(k, -1)
			strides[k] = -strides[k]
		}
	}
	slices.SortFunc(axes, func(a, b int) int { return cmp.Compare(strides[b], strides[a]) })
	l, _ = l.Permute(axes...)
	return slices.IsSorted(l.At) && l.Distinct()
}

// extreme draws a number near a power of two, which is where products and sums begin to overflow.
func extreme(p Pick) int {
	if p(2) == 0 {
		return One(p, 1, 2, 3, 0, 5)
	}
	return 1<<One(p, 62, 63, 61, 32, 31, p(64)) + p.Between(-2, 2)
}

// CheckOverflow draws huge lengths, strides and offsets, and compares what is accepted with exact arithmetic.
func CheckOverflow(p Pick) error {
	offset, dims, strides := extreme(p), make([]int, p(5)), []int(nil)
	for k := range dims {
		dims[k], strides = extreme(p), append(strides, extreme(p)*One(p, 1, -1))
	}
	exact := func(n int) *big.Int { return big.NewInt(int64(n)) }
	product, lo, last := exact(1), exact(offset), exact(offset)
	for k, n := range dims {
		product.Mul(product, exact(max(n, 1)))
		if reach := new(big.Int).Mul(exact(n-1), exact(strides[k])); reach.Sign() < 0 {
			lo.Add(lo, reach)
		} else {
			last.Add(last, reach)
		}
	}
	var refusal error
	if malformed(dims) {
		refusal = shape.ErrInvalid
	} else if product.Cmp(exact(math.MaxInt)) > 0 {
		refusal = shape.ErrOverflow
	}
	_, err := shape.New(dims...)
	if err := Agree(err, refusal); err != nil {
		return fmt.Errorf("shape.New(%v): %w", dims, err)
	}

	empty, valid := slices.Contains(dims, 0), refusal == nil && offset >= 0
	var dense shape.Layout
	err = dense.SetDense(offset, dims...)
	if fits := valid && (empty || product.Add(product, exact(offset)).Cmp(exact(math.MaxInt)) <= 0); fits != (err == nil) {
		return fmt.Errorf("SetDense(%d, %v) gave %q", offset, dims, fmt.Sprint(err))
	}
	l, err := shape.Strided(offset, dims, strides)
	if fits := valid && (empty || lo.Sign() >= 0 && last.Cmp(exact(math.MaxInt)) < 0); fits != (err == nil) {
		return fmt.Errorf("Strided(%d, %v, %v), with positions %v to %v, gave %q", offset, dims, strides, lo, last, fmt.Sprint(err))
	}
	if err != nil || empty {
		return nil
	}
	first, end := l.Span()
	if exact(first).Cmp(lo) != 0 || exact(end-1).Cmp(last) != 0 {
		return fmt.Errorf("%s spans [%d,%d), and its positions are %v to %v", l, first, end, lo, last)
	}
	was, o := l, One(p, Op{"Step", []int{p(4), extreme(p) * One(p, 1, -1)}}, Op{"Slice", []int{p(4), extreme(p), extreme(p)}},
		Op{"Reshape", []int{extreme(p), -1}}, Op{"Window", []int{extreme(p), extreme(p)}}, Op{"Index", []int{p(4), extreme(p)}})
	if o.Edit(&l) == nil {
		_, err := shape.Strided(l.Offset(), l.Shape().Dims(), l.Strides())
		if a, b := l.Span(); err != nil || a < first || b > end {
			return fmt.Errorf("%s of %s gave %s, which is outside it", o, was, l)
		}
	}
	return nil
}
