package hostdev

import (
	"reflect"
	"unsafe"

	"github.com/tensormem/tensormem/internal/tensor"
	"github.com/tensormem/tensormem/view"
)

var viewPackage = reflect.TypeFor[view.Tensor]().PkgPath()

// insideOperand returns the inside of a view.Tensor or view.View, or nil for any other operand or source. Their methods would
// copy them twice over, which is a sixth of what queueing a small transfer costs.
func insideOperand[T any](operand *T) *tensor.Value {
	// Of package view's operands and sources only those two have this size, and each consists of one Value.
	if unsafe.Sizeof(*operand) == unsafe.Sizeof(tensor.Value{}) && reflect.TypeFor[T]().PkgPath() == viewPackage {
		return (*tensor.Value)(unsafe.Pointer(operand))
	}
	return nil
}
