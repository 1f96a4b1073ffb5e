package tensor

import (
	"context"
	"fmt"
	"unsafe"

	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/internal/hostcopy"
	"github.com/tensormem/tensormem/internal/mem"
	"github.com/tensormem/tensormem/internal/plan"
	"github.com/tensormem/tensormem/shape"
)

// CopyRagged is view.CopyRagged. T must be of dst's dtype, and mask may be nil.
func CopyRagged[T dtype.Element](ctx context.Context, dst, mask *Value, rows [][]T, pad T, left bool) error {
	if err := dst.holdOnHost(); err != nil {
		return err
	}
	defer dst.ref.Drop()
	if err := checkBatch(dst, len(rows)); err != nil {
		return err
	}
	if mask != nil {
		if err := mask.holdOnHost(); err != nil {
			return fmt.Errorf("mask: %w", err)
		}
		defer mask.ref.Drop()
		if err := checkMask(mask, dst); err != nil {
			return fmt.Errorf("mask: %w", err)
		}
	}
	if err := awaitRows(ctx, dst, mask, rows); err != nil {
		return Interrupted(err, false)
	}
	if mask != nil {
		if err := mask.Await(ctx, mem.Overwrite, nil); err != nil {
			return Interrupted(err, false)
		}
	}
	err := dst.overwrite(ctx, func() error { return layRows(dst, rows, pad, left) })
	if err != nil || mask == nil {
		return err
	}
	err = layMask(mask, rows, left)
	mask.RecordOverwrite(err, nil)
	return Interrupted(err, true)
}

func checkBatch(dst *Value, rows int) error {
	if batch, _ := dst.layout.Axis(0); dst.layout.Rank() != 2 || batch != rows {
		return fmt.Errorf("%d rows need a destination of shape [%[1]d,length], not %s: %w", rows, dst.Describe(), shape.ErrMismatch)
	}
	return dst.CheckDestination()
}

func checkMask(mask, dst *Value) error {
	switch dt := mask.dtype; {
	case mask.layout.Shape() != dst.layout.Shape():
		return fmt.Errorf("%s for the destination %s: %w", mask.Describe(), dst.Describe(), shape.ErrMismatch)
	case dt.IsPacked() || dt.IsComplex() || dt == dtype.F8E8M0:
		return fmt.Errorf("it needs a real dtype of whole bytes that has a zero, not %s: %w", dt, ErrDType)
	case Overlap(mask, dst):
		return fmt.Errorf("it shares memory with the destination: %w", ErrOverlap)
	}
	return mask.CheckDestination()
}

// awaitRows checks every row, and then waits for them, since a row's memory may be pinned in place.
func awaitRows[T dtype.Element](ctx context.Context, dst, mask *Value, rows [][]T) error {
	length, _ := dst.layout.Axis(1)
	for k, row := range rows {
		if len(row) > length {
			return fmt.Errorf("row %d has %d elements, and a row of %s holds %d: %w", k, len(row), dst.Describe(), length, shape.ErrMismatch)
		}
	}
	source := Value{dtype: dst.dtype}
	for k, row := range rows {
		source.ref = Unmanaged(row)
		_ = source.layout.SetDense(0, len(row)) // any slice's length is a valid shape
		if Overlap(&source, dst) || mask != nil && Overlap(&source, mask) {
			return fmt.Errorf("row %d shares memory with the destination or the mask: %w", k, ErrOverlap)
		}
		if err := source.Await(ctx, mem.Read, nil); err != nil {
			return fmt.Errorf("row %d: %w", k, err)
		}
	}
	return nil
}

func layRows[T dtype.Element](dst *Value, rows [][]T, pad T, left bool) error {
	value := borrowScalar(scalarOf(pad))
	defer value.giveBack()
	for k, row := range rows {
		if err := dst.layRow(k, len(row), unsafe.Pointer(unsafe.SliceData(row)), 1, value, left); err != nil {
			return err
		}
	}
	return nil
}

func layMask[T dtype.Element](mask *Value, rows [][]T, left bool) error {
	value, err := hostcopy.ConvertValue(mask.dtype, dtype.U8, false, scalarOf(uint8(1)))
	one := borrowScalar(value)
	defer one.giveBack()
	for k := 0; k < len(rows) && err == nil; k++ {
		err = mask.layRow(k, len(rows[k]), unsafe.Pointer(one), 0, &zero, left)
	}
	return err
}

// layRow sets row k of a matrix to n elements from src, which are stride apart, and pads it.
func (t *Value) layRow(k, n int, src unsafe.Pointer, stride int, pad *scalar, left bool) error {
	_, pitch := t.layout.Axis(0)
	length, step := t.layout.Axis(1)
	task := plan.Task{To: t.dtype, From: t.dtype}
	write := func(first, count int, src unsafe.Pointer, stride int) error {
		if count == 0 {
			return nil
		}
		p := &task.Plan
		p.Rank, p.Dst, p.Axes[0] = 1, t.layout.Offset()+k*pitch+first*step, plan.Axis{Len: count, Dst: step, Src: stride}
		return hostcopy.Run(t.ref.Pointer(), src, &task) // T1
	}
	elements, padding := 0, n
	if left {
		elements, padding = length-n, 0
	}
	if err := write(elements, n, src, stride); err != nil {
		return err
	}
	return write(padding, length-n, unsafe.Pointer(pad), 0)
}
