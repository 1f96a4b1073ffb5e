// Package pin is how package pinned asks something to page-lock memory, without either side exporting the means.
package pin

import (
	"fmt"
	"reflect"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/view"
)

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
func Open(t Target, o arena.Options) (*arena.Arena, error) {
	// Calling an embedded type's method through a nil pointer would panic.
	if v := reflect.ValueOf(t); t == nil || v.Kind() == reflect.Pointer && v.IsNil() || t.hook().open == nil {
		return nil, fmt.Errorf("pinned: the target is nil, or is a device that was not opened: %w", view.ErrInvalid)
	}
	return t.hook().open(o)
}
