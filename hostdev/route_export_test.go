package hostdev

// ObserveRoutes has see called with the name of each route that s takes from now on.
func ObserveRoutes(s *Stream, see func(route string)) {
	s.observeRoute = func(r route) { see(r.String()) }
}

// SetChunkSize makes s cut its copies into chunks of size bytes, a power of two of at least 32. 0 restores the usual sizes.
func SetChunkSize(s *Stream, size int) { s.chunkSize = size }

func (r route) String() string {
	name := [...]string{byEngine: "engine", byKernel: "kernel", byChunks: "chunks", viaDevice: "via device", viaHost: "via host"}[r.way]
	if r.cpu {
		name += ", cpu"
	}
	if r.kernel {
		name += ", kernel"
	}
	if r.convertOnDevice {
		name += " converts"
	}
	return name
}
