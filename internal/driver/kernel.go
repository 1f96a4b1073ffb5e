package driver

// Loader is a Session that can load kernels.
type Loader interface {
	// LoadModule compiles PTX for the device and looks up its entries, which a Launch then names by index. scratch names
	// a global array of the module, for Module.Try. Loading can take seconds.
	LoadModule(ptx string, entries []string, scratch string) (Module, error)
}

// Module is a set of loaded kernels. It is safe for concurrent use. Each method takes an open session of the context
// that loaded it.
type Module interface {
	// Launch queues a kernel. It makes no heap allocation once warm.
	Launch(in Session, s Stream, l Launch) error
	// Scratch is the device address of the scratch array.
	Scratch() uintptr
	// Try copies data to the scratch array, runs a kernel and copies the array back to data. It uses a stream of its own
	// and allocates no device or pinned memory, so it waits for no other work. Calls must not overlap.
	Try(in Session, l Launch, data []byte) error
	// Unload frees the module. None of its kernels may be queued or running.
	Unload(in Session) error
}

// Launch is one run of a kernel, on a row of blocks.
type Launch struct {
	Kernel          int // an index into the module's entries
	Blocks, Threads int
	Args            Args
}

// Args is the bytes of a kernel's only parameter. A kernel may use fewer.
type Args [208]uint64
