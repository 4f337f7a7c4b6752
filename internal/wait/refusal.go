package wait

import (
	"fmt"

	"github.com/rcoord/rcoord/internal/errs"
)

var errEndless = fmt.Errorf("%w: the key has no TTL, so it stays until it is deleted", errs.ErrNotAcquired)

// refusal is what Redis said about the name when it last refused a ticket.
type refusal struct {
	endless  bool // The key that is in the way has no TTL.
	yielding bool // The name is free, but is left to foreign waiters for a moment.
}

// err returns the error of a waiter that gives up because the name is taken.
func (r refusal) err() error {
	if r.endless {
		return errEndless
	}
	return errs.ErrNotAcquired
}
