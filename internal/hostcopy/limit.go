package hostcopy

// Threads returns the limit that SetThreads set, or 0 for the default.
func Threads() int { return int(threadLimit.Load()) }
