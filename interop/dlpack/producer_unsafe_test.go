package dlpack

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"unsafe"

	"github.com/ebitengine/purego"
	"github.com/stretchr/testify/require"

	"github.com/tensormem/tensormem/view"
)

// producer plays another library. It starts as float32 0 to 11, of shape [3,4], with NULL strides.
type producer struct {
	versioned
	dims, steps [16]int64
	values      [12]float32
	deleted     atomic.Int32
}

var countDeletion = sync.OnceValue(func() uintptr {
	return purego.NewCallback(func(self uintptr) uintptr {
		(*producer)(pointer(self)).deleted.Add(1)
		return 0
	})
})

func produce(t *testing.T) *producer {
	p, pinner := new(producer), new(runtime.Pinner)
	pinner.Pin(p)
	t.Cleanup(pinner.Unpin)
	for k := range p.values {
		p.values[k] = float32(k)
	}
	p.head = head{major: 1, deleter: countDeletion()}
	p.dlTensor = dlTensor{
		data:   uintptr(unsafe.Pointer(&p.values)),
		device: device{kind: deviceCPU}, dtype: dataType{codeFloat, 32, 1}, shape: uintptr(unsafe.Pointer(&p.dims)),
	}
	p.setShape(3, 4)
	return p
}

func (p *producer) setShape(dims ...int64) { p.rank = int32(copy(p.dims[:], dims)) }

func (p *producer) setStrides(strides ...int64) {
	copy(p.steps[:], strides)
	p.strides = uintptr(unsafe.Pointer(&p.steps))
}

func (p *producer) give() (view.Tensor, error) { return Import(unsafe.Pointer(p)) }

func (p *producer) discard() { Delete(unsafe.Pointer(p)) }

// giveUnversioned rewrites the descriptor in the older form, which is shorter, and imports that.
func (p *producer) giveUnversioned() (view.Tensor, error) {
	*(*unversioned)(unsafe.Pointer(p)) = unversioned{dlTensor: p.dlTensor, deleter: p.deleter}
	return p.give()
}

// relay plays a library that has consumed e, and offers it again as a tensor of its own.
func relay(t *testing.T, e *exported) *producer {
	p := produce(t)
	p.dlTensor = e.dlTensor
	return p
}

// export returns t's descriptor, which the test must pass to end or reimport.
func export(t *testing.T, tensor view.Tensor, options ...Option) *exported {
	t.Helper()
	managed, err := Export(tensor, options...)
	require.NoError(t, err)
	return (*exported)(managed)
}

func (e *exported) end() { Delete(unsafe.Pointer(e)) }

func (e *exported) reimport() view.Tensor { return view.Must(Import(unsafe.Pointer(e))) }

func floats(t *testing.T, tensor view.Tensor) []float32 {
	t.Helper()
	values := make([]float32, tensor.Len())
	require.NoError(t, view.Convert(view.Must(view.Of(values, tensor.Shape().Dims()...)), tensor))
	return values
}
