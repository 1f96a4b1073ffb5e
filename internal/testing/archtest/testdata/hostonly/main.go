// Command hostonly imports only arena and view.
package main

import (
	"fmt"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/view"
)

func main() { fmt.Println(view.Must(view.New[int8](view.Must(arena.New(arena.Options{})), 2))) }
