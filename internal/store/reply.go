package store

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/rcoord/rcoord/internal/errs"
)

// Value is a reply: a number, a text, or a list of those.
type Value struct {
	Int    int64
	Text   string
	IsText bool
	Items  []Value // It is not nil for a list, even an empty one.
}

// Number returns a number, also one that was sent as text.
func (v Value) Number() int64 {
	if !v.IsText {
		return v.Int
	}
	n, _ := strconv.ParseInt(v.Text, 10, 64)
	return n
}

func (v Value) unexpected(script string) error {
	return fmt.Errorf("unexpected reply to the script %q: %+v", script, v)
}

// ReasonError is a script's refusal that only its caller understands.
type ReasonError string

func (r ReasonError) Error() string { return string(r) }

// Rejection returns the error for a reason given by one of our scripts.
func Rejection(reason string) error {
	if message, ok := strings.CutPrefix(reason, "INVALID "); ok {
		return errs.Invalid("%s", message)
	}
	return ReasonError(reason)
}

// Millis returns a reply's number of milliseconds.
func (v Value) Millis() time.Duration { return time.Duration(v.Number()) * time.Millisecond }

// micros returns a reply's number of microseconds.
func (v Value) micros() time.Duration { return time.Duration(v.Int) * time.Microsecond }
