package hostdev

// ObserveRoutes has see called with the name of each route that s takes from now on.
func ObserveRoutes(s *Stream, see func(route string)) {
	s.observeRoute = func(r route) { see(r.String()) }
}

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
