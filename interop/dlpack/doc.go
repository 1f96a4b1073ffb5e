// Package dlpack shares tensors with other libraries through DLPack, without cgo. It never copies: what cannot be shared
// as it is gives an error with the reason.
//
// The two sides exchange a descriptor: a pointer to a DLManagedTensorVersioned, or to the older DLManagedTensor. Whoever receives
// one owns it, and calls its deleter once, when it has finished with the memory.
//
//	p, err := dlpack.Export(v.Tensor()) // the consumer calls the deleter, from any thread
//	t, err := dlpack.Import(q)          // t.Free calls the producer's
//
// Until it calls the deleter, the other library's accesses are raw: nothing orders them with transfers that are queued after the
// exchange. Call [view.Tensor.Wait] before letting it touch the memory again.
package dlpack

import "fmt"

func failed(op string, err error) error { return fmt.Errorf("dlpack: %s: %w", op, err) }
