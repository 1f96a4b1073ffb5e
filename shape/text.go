package shape

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// list prints numbers without making them escape, which would cost successful calls an allocation.
func list(numbers []int) string {
	text := []byte{'['}
	for k, n := range numbers {
		if k > 0 {
			text = append(text, ',')
		}
		text = strconv.AppendInt(text, int64(n), 10)
	}
	return string(append(text, ']'))
}

// String gives the form "[2,3]".
func (s Shape) String() string { return list(s.dims[:s.rank]) }

// String gives the form "[2,3] strides [3,1] offset 0".
func (l Layout) String() string {
	return fmt.Sprintf("%s strides %s offset %d", l.shape.String(), list(l.strides[:l.shape.rank]), l.offset)
}

// MarshalText gives the form of [Layout.String], which is how log/slog and encoding/json show a layout.
func (l Layout) MarshalText() ([]byte, error) { return []byte(l.String()), nil }

// Parse reads a shape as [Shape.String] prints it, and as people and other libraries write it: "[2, 3]", "[2 3]",
// "(3,)", "2,3" or "2x3". A scalar is "[]" or "()".
func Parse(text string) (Shape, error) {
	body := strings.TrimSpace(text)
	if n := len(body); n >= 2 && (body[0] == '[' && body[n-1] == ']' || body[0] == '(' && body[n-1] == ')') {
		if body = strings.TrimSpace(body[1 : n-1]); body == "" {
			return Shape{}, nil
		}
	}
	fields := strings.FieldsSeq(body)
	switch {
	case body == "" || strings.Contains(body, ","):
		fields = strings.SplitSeq(strings.TrimSuffix(body, ","), ",")
	case strings.Contains(body, "x"):
		fields = strings.SplitSeq(body, "x")
	}
	var dims []int
	for field := range fields {
		if len(dims) == MaxRank {
			return Shape{}, fmt.Errorf("shape: parse %.80q: more than %d axes: %w", text, MaxRank, ErrInvalid)
		}
		n, err := strconv.Atoi(strings.TrimSpace(field))
		if errors.Is(err, strconv.ErrRange) {
			return Shape{}, fmt.Errorf("shape: parse %.80q: length %.40q: %w", text, field, ErrOverflow)
		} else if err != nil {
			return Shape{}, fmt.Errorf("shape: parse %.80q: %.40q is not a length: %w", text, field, ErrInvalid)
		}
		dims = append(dims, n)
	}
	return New(dims...)
}

// MarshalText gives the form of [Shape.String].
func (s Shape) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText reads what [Parse] does. After an error s is unchanged.
func (s *Shape) UnmarshalText(text []byte) error {
	if s == nil {
		return fmt.Errorf("shape: unmarshal into a nil *Shape: %w", ErrInvalid)
	}
	parsed, err := Parse(string(text))
	if err == nil {
		*s = parsed
	}
	return err
}
