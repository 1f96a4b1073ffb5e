// Package pin is how package pinned asks something to page-lock memory, without either side exporting the means.
package pin

import "github.com/tensormem/tensormem/arena"

// Target is what memory can be locked for. Only types that embed a Hook are targets.
type Target interface{ hook() *Hook }

// Hook makes the struct that embeds it a Target.
type Hook struct{ open Opener }

// Opener returns an arena with these options over locked slabs.
type Opener func(arena.Options) (*arena.Arena, error)

// NewHook returns a hook that opens arenas with open.
func NewHook(open Opener) Hook { return Hook{open} }

func (h *Hook) hook() *Hook { return h }

// Open returns an arena that is locked for t.
func Open(t Target, o arena.Options) (*arena.Arena, error) { return t.hook().open(o) }
