package engine

import (
	"log/slog"
	"time"

	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/lease"
	"github.com/rcoord/rcoord/internal/sender"
)

// Config is a client's options.
type Config struct {
	TTL       time.Duration
	Wait      time.Duration
	Ack       sender.Ack
	Prefix    string
	Label     string
	Log       *slog.Logger
	Observers Observers
}

// CheckLease returns an ErrInvalid, naming the argument, if d cannot be a lease.
func CheckLease(argument string, d time.Duration) error {
	if d < lease.Shortest || d > lease.Longest {
		return errs.Invalid("%s is %s; it must be from %s to 10 years", argument, d, lease.Shortest)
	}
	return nil
}

// CheckWait returns an ErrInvalid if d cannot be a wait.
func CheckWait(d time.Duration) error {
	if d < 0 {
		return errs.Invalid("WithWait is %s; it must not be negative", d)
	}
	return nil
}

// maxLabel bounds a label, which travels with every request.
const maxLabel = 256

// CheckLabel returns an ErrInvalid if s cannot be a label.
func CheckLabel(s string) error {
	if len(s) > maxLabel {
		return errs.Invalid("WithLabel: the label has %d bytes; it may have %d", len(s), maxLabel)
	}
	return nil
}
