package safetensors

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"unicode/utf16"
	"unicode/utf8"
)

// maxDepth is the deepest nesting that the official reader follows.
const maxDepth = 127

// tokens reads a header by tokens. Decoding into structs would accept what the official reader refuses: keys in another
// case, repeated fields, and null for a number.
type tokens struct{ decoder *json.Decoder }

func newTokens(text []byte) (tokens, error) {
	if !utf8.Valid(text) {
		return tokens{}, errors.New("it is not UTF-8")
	}
	if hasLoneSurrogate(text) {
		return tokens{}, errors.New(`a \u escape is half of a surrogate pair`)
	}
	t := tokens{json.NewDecoder(bytes.NewReader(text))}
	t.decoder.UseNumber()
	return t, nil
}

// hasLoneSurrogate finds the escapes that encoding/json would silently turn into U+FFFD.
func hasLoneSurrogate(text []byte) bool {
	for {
		at := bytes.IndexByte(text, '\\')
		if at < 0 || at+2 > len(text) {
			return false
		}
		text = text[at:]
		switch first := escapedRune(text); {
		case !utf16.IsSurrogate(first):
			text = text[2:]
		case utf16.DecodeRune(first, escapedRune(text[6:])) == utf8.RuneError:
			return true
		default:
			text = text[12:]
		}
	}
}

// escapedRune returns the value of the \uXXXX that text starts with, or 0.
func escapedRune(text []byte) rune {
	if len(text) < 6 || text[0] != '\\' || text[1] != 'u' {
		return 0
	}
	value, _ := strconv.ParseUint(string(text[2:6]), 16, 16)
	return rune(value)
}

func (t tokens) next() (json.Token, error) {
	token, err := t.decoder.Token()
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return token, err
}

func unexpected(token json.Token, want string) error {
	switch token := token.(type) {
	case nil:
		return fmt.Errorf("found null, not %s", want)
	case string:
		return fmt.Errorf("found %s, not %s", quote(token), want)
	}
	return fmt.Errorf("found %.40s, not %s", fmt.Sprint(token), want)
}

// object reads the object that first opens. member reads the value of each key.
func (t tokens) object(first json.Token, member func(key string, first json.Token) error) error {
	if first != json.Delim('{') {
		return unexpected(first, "an object")
	}
	for {
		token, err := t.next()
		key, more := token.(string)
		if err != nil || !more {
			return err
		}
		if token, err = t.next(); err == nil {
			err = member(key, token)
		}
		if err != nil {
			return err
		}
	}
}

// array reads the array that first opens. element reads each value.
func (t tokens) array(first json.Token, element func(first json.Token) error) error {
	if first != json.Delim('[') {
		return unexpected(first, "an array")
	}
	for {
		token, err := t.next()
		if err != nil || token == json.Delim(']') {
			return err
		}
		if err := element(token); err != nil {
			return err
		}
	}
}

// counts reads an array of integers that are not negative.
func (t tokens) counts(first json.Token) (list []uint64, err error) {
	err = t.array(first, func(token json.Token) error {
		number, _ := token.(json.Number)
		n, err := strconv.ParseUint(string(number), 10, 64)
		if err != nil {
			return unexpected(token, "a whole number from 0 to 2^64-1")
		}
		list = append(list, n)
		return nil
	})
	return list, err
}

// skip reads a value of any kind, which lies inside depth objects and arrays.
func (t tokens) skip(first json.Token, depth int) error {
	switch first := first.(type) {
	case json.Number:
		if _, err := first.Float64(); err != nil {
			return unexpected(first, "a number that fits a float64")
		}
	case json.Delim:
		if depth == maxDepth {
			return fmt.Errorf("it nests more than %d deep", maxDepth)
		}
		if first == '[' {
			return t.array(first, func(token json.Token) error { return t.skip(token, depth+1) })
		}
		return t.object(first, func(_ string, token json.Token) error { return t.skip(token, depth+1) })
	}
	return nil
}

// end fails if anything but white space is left.
func (t tokens) end() error {
	if _, err := t.decoder.Token(); !errors.Is(err, io.EOF) {
		return errors.New("something other than spaces follows the JSON")
	}
	return nil
}

// quote makes text from a file safe and short enough for a message.
func quote(text string) string {
	const most = 200
	if len(text) > most {
		return strconv.Quote(text[:most]) + "..."
	}
	return strconv.Quote(text)
}
