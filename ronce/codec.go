package ronce

import (
	"fmt"
	"strings"

	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/jsontype"
	"github.com/rcoord/rcoord/internal/store"
)

// The reason why a result is unusable is stored as one of these words, a colon and an explanation.
const (
	unencodable = "unencodable"
	undecodable = "undecodable"
)

// codecPanicked is what is kept of work whose result made the codec panic.
var codecPanicked = unusable(unencodable, "the codec panicked")

// codec turns values into results as Redis keeps them, and back.
type codec[T any] struct {
	marshal   func(any) ([]byte, error) // nil for JSON
	unmarshal func([]byte, any) error
	json      jsontype.Type
}

// newCodec returns the codec with the given functions, or for JSON if they are nil.
func newCodec[T any](marshal func(any) ([]byte, error), unmarshal func([]byte, any) error) (codec[T], error) {
	if marshal != nil {
		return codec[T]{marshal: marshal, unmarshal: unmarshal}, nil
	}
	c := codec[T]{json: jsontype.Of[T]()}
	if c.json.Err != nil {
		return c, fmt.Errorf("%w; change the type, or use WithCodec", c.json.Err)
	}
	return c, nil
}

// write returns what is to be kept of a value, and the value as every caller will get it. If others
// cannot be given the value, it returns the value as it is, with the error that they will get.
func (c *codec[T]) write(computed T) (store.Result, T, error) {
	data, err := c.encode(computed)
	if err == nil && len(data) > store.MaxResult {
		err = fmt.Errorf("it is %d bytes; the limit is 1 MiB", len(data))
	}
	if err != nil {
		return unusable(unencodable, err.Error()), computed, errs.Both(errUnencodable, err)
	}
	result := store.Result{Text: string(data)}
	value, err := c.decode(result.Text)
	if err != nil {
		return unusable(undecodable, err.Error()), computed, errs.Both(ErrDecode, err)
	}
	return result, value, nil
}

// read returns the value of a result.
func (c *codec[T]) read(result store.Result) (T, error) {
	var none T
	if result.Unusable {
		return none, unusableError(result)
	}
	value, err := c.decode(result.Text)
	if err != nil {
		return none, errs.Both(ErrDecode, err)
	}
	return value, nil
}

func (c *codec[T]) encode(value T) ([]byte, error) {
	if c.marshal == nil {
		return jsontype.Marshal(c.json, value)
	}
	return c.marshal(value)
}

func (c *codec[T]) decode(text string) (T, error) {
	if c.unmarshal == nil {
		return decodeJSON[T](c.json, text)
	}
	var value T
	err := c.unmarshal([]byte(text), &value)
	return value, err
}

var errUnencodable = errs.Invalid("the function succeeded, but its result cannot be stored")

func unusable(word, explanation string) store.Result {
	return store.Result{Text: word + ": " + explanation, Unusable: true}
}

// unusableError returns the error that the runner of an unusable result got.
func unusableError(result store.Result) error {
	word, explanation, _ := strings.Cut(result.Text, ": ")
	if word == unencodable {
		return fmt.Errorf("%w: %s", errUnencodable, explanation)
	}
	return fmt.Errorf("%w: %s", ErrDecode, explanation)
}
