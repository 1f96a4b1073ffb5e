package model

import (
	"slices"

	"github.com/tensormem/tensormem/shape"
)

// The arguments of a "Cut" are three numbers for each selector: one of these kinds, lo and hi. Any other kind means All.
const (
	cutRange = iota
	cutIndex
	cutFrom
	cutEllipsis
	cutAll
)

func drawCut(p Pick, dims []int) (args []int) {
	for axis := 0; axis < len(dims) && !p.Rarely(6); axis++ {
		n := dims[axis]
		lo := p(n/2 + 1)
		kind := One(p, cutRange, cutIndex, cutAll, cutFrom, cutRange, cutEllipsis)
		args = append(args, kind, lo, n-p((n-lo+1)/2+1))
		if kind == cutEllipsis {
			axis += p(len(dims)-axis+1) - 1
		}
	}
	return args
}

func selectors(args []int) (all []shape.Selector) {
	for a := range slices.Chunk(args, 3) {
		all = append(all, map[int]shape.Selector{
			cutRange: shape.Range(a[1], a[2]), cutIndex: shape.Index(a[1]), cutFrom: shape.From(a[1]), cutEllipsis: shape.Ellipsis(),
		}[a[0]])
	}
	return all
}

// cut applies a "Cut" to a view, a tensor or a [List], which cannot look inside a shape.Selector.
func cut[V Deriver[V]](v V, args []int) (V, error) {
	if l, ok := any(v).(List); ok {
		l, err := l.cut(args)
		return any(l).(V), err
	}
	return any(v).(interface {
		Cut(...shape.Selector) (V, error)
	}).Cut(selectors(args)...)
}

// cut models [shape.Layout.Cut] as one Slice or Index for each axis, from the last.
func (l List) cut(args []int) (List, error) {
	isEllipsis := func(a []int) bool { return a[0] == cutEllipsis }
	byAxis := slices.Collect(slices.Chunk(args, 3))
	if k := slices.IndexFunc(byAxis, isEllipsis); k >= 0 {
		byAxis = slices.Replace(byAxis, k, k+1, slices.Repeat([][]int{{cutAll}}, max(len(l.Dims)-len(byAxis)+1, 0))...)
	}
	if slices.ContainsFunc(byAxis, isEllipsis) {
		return l, shape.ErrInvalid
	}
	if len(byAxis) > len(l.Dims) {
		return l, shape.ErrRange
	}
	result := l
	for axis, a := range slices.Backward(byAxis) {
		var err error
		switch a[0] {
		case cutRange:
			result, err = result.Slice(axis, a[1], a[2])
		case cutIndex:
			result, err = result.Index(axis, a[1])
		case cutFrom:
			result, err = result.Slice(axis, a[1], l.Dims[axis])
		}
		if err != nil {
			return l, err
		}
	}
	return result, nil
}
