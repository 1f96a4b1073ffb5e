package stream

import "github.com/tensormem/tensormem/internal/mem"

// shadow shows an operation's DMA to the race detector, in race builds only. It is a goroutine that counts as touching the host
// bytes, after the shadows of the work that the operation follows. Only retiring the operation waits for it, so any access that
// has not waited for the transfer is unordered with the shadow, however soon the real copy ends.
type shadow struct {
	after []chan struct{}
	done  chan struct{}
}

func (s *shadow) start(uses []mem.Access) {
	var onHost []mem.Access
	for k := range uses {
		if uses[k].OnHost() {
			onHost = append(onHost, uses[k].Clone())
		}
	}
	s.done = make(chan struct{})
	go transferInFlight(s.after, onHost, s.done)
}

func (s *shadow) reset() { s.after = nil }

// transferInFlight is named for the reports that it appears in.
func transferInFlight(after []chan struct{}, uses []mem.Access, done chan struct{}) {
	for _, earlier := range after {
		<-earlier
	}
	for k := range uses {
		uses[k].ShowRaceDetector()
	}
	close(done)
}
