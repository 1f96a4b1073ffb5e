// Package devlink lets a package copy to and from devices without importing hostdev, which would link purego into
// programs that use no device.
package devlink

import (
	"context"
	"fmt"

	"github.com/tensormem/tensormem/view"
)

// Transfer uploads or downloads, on the open device that has the device tensor, and returns when the data has arrived.
// It converts if the dtypes differ. Package hostdev sets it when it is linked.
var Transfer = func(context.Context, view.Tensor, view.Tensor) error { return ErrNoDevice }

// ErrNoDevice is the error for device memory that no open device can reach.
var ErrNoDevice = fmt.Errorf("no open hostdev.Device has the tensor's memory: %w", view.ErrLocation)

// Copy copies src to dst, one of which may be on a device, and converts if the dtypes differ.
func Copy(ctx context.Context, dst, src view.Tensor) error {
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case dst.Location() == view.Device || src.Location() == view.Device:
		return Transfer(ctx, dst, src)
	case dst.DType() != src.DType():
		return view.Convert(dst, src, view.WithContext(ctx))
	}
	return view.Copy(dst, src, view.WithContext(ctx))
}
