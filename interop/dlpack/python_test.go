package dlpack

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/internal/testing/standin"
)

// peers returns the conda environment that has Python and dlpack.h.
func peers(t *testing.T) string {
	prefix := os.Getenv("TENSORMEM_PYTHON_PREFIX")
	if prefix == "" {
		t.Skip("`make interop-dlpack` installs NumPy, PyTorch and dlpack.h, and runs this")
	}
	return prefix
}

func run(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	t.Logf("%s", out)
	return string(out)
}

func TestPeerPython(t *testing.T) {
	prefix, dir := peers(t), t.TempDir()
	bridge := filepath.Join(dir, "libbridge.so")
	run(t, exec.Command("go", "build", "-buildmode=c-shared", "-o", bridge, "./internal/bridge"))
	_, err := standin.Build(dir, standin.CUDA13)
	require.NoError(t, err)
	// The second is the GPU kit's, which has PyTorch stay on the CPU here.
	for _, script := range []string{"testdata/test_exchange.py", "testdata/test_cuda.py"} {
		python := exec.Command(filepath.Join(prefix, "bin", "python"), "-B", "-s", script)
		python.Env = append(os.Environ(), "TENSORMEM_BRIDGE="+bridge, "LD_LIBRARY_PATH="+dir, "GODEBUG=clobberfree=1", "TORCH_DEVICE=cpu")
		require.Contains(t, run(t, python), "\nOK\n", "no test may be skipped")
	}
}

// TestPeerHeader has the C compiler compare every constant, offset and size with dlpack.h.
func TestPeerHeader(t *testing.T) {
	prefix := peers(t)
	var source strings.Builder
	source.WriteString("#include <dlpack/dlpack.h>\n#define M DLManagedTensorVersioned\n")
	equal := func(expression string, value uintptr) {
		fmt.Fprintf(&source, "_Static_assert((%s) == %d, %q);\n", expression, value, expression)
	}
	offsetOf := func(name string) uintptr {
		field, _ := reflect.TypeFor[unversioned]().FieldByName(name)
		return field.Offset
	}
	for name, value := range map[string]uintptr{
		"DLPACK_MAJOR_VERSION": majorVersion, "DLPACK_MINOR_VERSION": minorVersion,
		"DLPACK_FLAG_BITMASK_READ_ONLY": flagReadOnly, "DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED": flagPadded,
		"kDLCPU": deviceCPU, "kDLCUDA": deviceCUDA, "kDLCUDAHost": deviceCUDAHost, "kDLCUDAManaged": deviceManaged,
		"sizeof(M)": reflect.TypeFor[versioned]().Size(), "sizeof(DLManagedTensor)": reflect.TypeFor[unversioned]().Size(),
		"offsetof(DLManagedTensor, dl_tensor)": offsetOf("dlTensor"), "offsetof(DLManagedTensor, manager_ctx)": offsetOf("context"),
		"offsetof(DLManagedTensor, deleter)": offsetOf("deleter"),
	} {
		equal(name, value)
	}
	for name, dt := range map[string]dtype.DType{
		"kDLInt": dtype.I4, "kDLUInt": dtype.U4, "kDLFloat": dtype.F16, "kDLBfloat": dtype.BF16, "kDLComplex": dtype.C64,
		"kDLBool": dtype.Bool, "kDLFloat8_e4m3fn": dtype.F8E4M3, "kDLFloat8_e5m2": dtype.F8E5M2, "kDLFloat4_e2m1fn": dtype.F4E2M1,
		"kDLFloat8_e4m3fnuz": dtype.F8E4M3FNUZ, "kDLFloat8_e5m2fnuz": dtype.F8E5M2FNUZ, "kDLFloat8_e8m0fnu": dtype.F8E8M0,
	} {
		equal(name, uintptr(codes[dt]))
	}
	for theirs, ours := range map[string]string{
		"version.major": "major", "version.minor": "minor", "manager_ctx": "context", "deleter": "deleter", "flags": "flags",
		"dl_tensor.data": "data", "dl_tensor.ndim": "rank", "dl_tensor.byte_offset": "byteOffset",
		"dl_tensor.device.device_type": "device.kind", "dl_tensor.device.device_id": "device.ordinal",
		"dl_tensor.dtype.code": "dtype.code", "dl_tensor.dtype.bits": "dtype.bits", "dl_tensor.dtype.lanes": "dtype.lanes",
		"dl_tensor.shape": "shape", "dl_tensor.strides": "strides",
	} {
		whole := reflect.ValueOf(new(versioned)).Elem()
		field := whole
		for name := range strings.SplitSeq(ours, ".") {
			field = field.FieldByName(name)
		}
		equal("offsetof(M, "+theirs+")", field.UnsafeAddr()-whole.UnsafeAddr())
		equal("sizeof(((M *)0)->"+theirs+")", field.Type().Size())
	}
	cc := exec.Command("cc", "-fsyntax-only", "-I", filepath.Join(prefix, "include"), "-x", "c", "-")
	cc.Stdin = strings.NewReader(source.String())
	run(t, cc)
}
