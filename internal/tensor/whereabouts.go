package tensor

import "github.com/tensormem/tensormem/internal/mem"

// Whereabouts is the end of a description for logs: the kind of memory, and whether it has been freed.
func Whereabouts(location mem.Location, freed bool) string {
	text := " in " + location.String() + " memory"
	if freed {
		return text + ", freed"
	}
	return text
}
