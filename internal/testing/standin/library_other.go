//go:build !linux

package standin

import "errors"

func open(string, string) (library, error) { return library{}, errors.ErrUnsupported }
