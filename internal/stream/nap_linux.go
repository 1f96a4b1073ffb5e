package stream

import (
	"syscall"
	"time"
)

// napTime is how long a wait may go on napping. After that, being woken late adds under a hundredth to it.
const napTime = 10 * time.Millisecond

// nap gives up the core for the shortest time that the system allows, about 60 microseconds.
func nap() { _ = syscall.Nanosleep(&syscall.Timespec{Nsec: 1000}, nil) } // a signal only shortens it
