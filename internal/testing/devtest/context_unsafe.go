package devtest

import (
	"reflect"

	"github.com/tensormem/tensormem/hostdev"
	"github.com/tensormem/tensormem/internal/driver/emulated"
)

// contextOf returns the driver behind an emulated device, which hostdev keeps from its users.
func contextOf(d *hostdev.Device) *emulated.Context {
	for _, field := range reflect.ValueOf(d.Emulator()).Elem().Fields() {
		if field.Type() == reflect.TypeFor[*emulated.Context]() {
			return (*emulated.Context)(field.UnsafePointer())
		}
	}
	panic("devtest: a hostdev.Emulator holds no context")
}
