package ort

import (
	"fmt"
	"slices"

	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/interop/ort/internal/capi"
	"github.com/tensormem/tensormem/view"
)

// dtypes is indexed by the element types of onnx.proto. Those with no dtype are dtype.Invalid.
var dtypes = [...]dtype.DType{
	1: dtype.F32, 2: dtype.U8, 3: dtype.I8, 4: dtype.U16, 5: dtype.I16, 6: dtype.I32, 7: dtype.I64, 9: dtype.Bool,
	10: dtype.F16, 11: dtype.F64, 12: dtype.U32, 13: dtype.U64, 16: dtype.BF16,
	17: dtype.F8E4M3, 18: dtype.F8E4M3FNUZ, 19: dtype.F8E5M2, 20: dtype.F8E5M2FNUZ, 21: dtype.U4, 22: dtype.I4, 23: dtype.F4E2M1,
}

func elementOf(dt dtype.DType) (capi.Element, error) {
	if k := slices.Index(dtypes[:], dt); k > 0 {
		return capi.Element(k), nil
	}
	return 0, fmt.Errorf("the runtime takes no tensors of %s: %w", dt, view.ErrDType)
}

func dtypeOf(e capi.Element) (dtype.DType, error) {
	if int(e) < len(dtypes) && dtypes[e] != dtype.Invalid {
		return dtypes[e], nil
	}
	return dtype.Invalid, fmt.Errorf("ONNX element type %d has no dtype: %w", e, view.ErrDType)
}
