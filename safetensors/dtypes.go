package safetensors

import "github.com/tensormem/tensormem/dtype"

// fileType is one of the format's dtypes.
type fileType struct {
	name  string
	dtype dtype.DType // Invalid if the library has no such type
	bits  uint64
}

var fileTypes = []fileType{
	{"BOOL", dtype.Bool, 8},
	{"U8", dtype.U8, 8}, {"U16", dtype.U16, 16}, {"U32", dtype.U32, 32}, {"U64", dtype.U64, 64},
	{"I8", dtype.I8, 8}, {"I16", dtype.I16, 16}, {"I32", dtype.I32, 32}, {"I64", dtype.I64, 64},
	{"F16", dtype.F16, 16}, {"BF16", dtype.BF16, 16}, {"F32", dtype.F32, 32}, {"F64", dtype.F64, 64},
	{"C64", dtype.C64, 64},
	{"F8_E4M3", dtype.F8E4M3, 8}, {"F8_E5M2", dtype.F8E5M2, 8}, {"F8_E8M0", dtype.F8E8M0, 8},
	{"F8_E4M3FNUZ", dtype.F8E4M3FNUZ, 8}, {"F8_E5M2FNUZ", dtype.F8E5M2FNUZ, 8},
	{"F4", dtype.F4E2M1, 4},
	{"F6_E2M3", dtype.Invalid, 6}, {"F6_E3M2", dtype.Invalid, 6},
}

// typeNamed returns nil for a name that the format lacks.
func typeNamed(name string) *fileType {
	for k := range fileTypes {
		if fileTypes[k].name == name {
			return &fileTypes[k]
		}
	}
	return nil
}

// typeFor returns nil for a dtype that the format lacks.
func typeFor(dt dtype.DType) *fileType {
	for k := range fileTypes {
		if fileTypes[k].dtype == dt && dt != dtype.Invalid {
			return &fileTypes[k]
		}
	}
	return nil
}
