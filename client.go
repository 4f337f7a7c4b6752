package rcoord

import (
	"github.com/redis/rueidis"

	"github.com/rcoord/rcoord/internal/core"
	"github.com/rcoord/rcoord/internal/errs"
)

// Client is one participant: it renews its holds, and waits and listens for all the primitives
// made from it. One for each process is enough.
type Client core.Core

// New returns a Client that borrows rdb. It does no I/O.
func New(rdb rueidis.Client, opts ...Option) (*Client, error) {
	if rdb == nil {
		return nil, errs.Invalid("rdb is nil")
	}
	config, err := configure(opts)
	if err != nil {
		return nil, err
	}
	return (*Client)(core.New(rdb, config)), nil
}

// Redis returns the rueidis client, for the program's own commands.
func (c *Client) Redis() rueidis.Client {
	if (*core.Core)(c).Valid() != nil {
		return nil
	}
	return (*core.Core)(c).Redis()
}

// Close fails waiters with [ErrClosed], ends held ctxs and subscriptions, and returns once the
// Client's goroutines have stopped. It closes the rueidis client only if [Dial] made it.
//
// Close frees no lock, because code may still be running under it. The lease does, or a later
// Unlock if the rueidis client is borrowed. Closing again does nothing.
func (c *Client) Close() error {
	if err := (*core.Core)(c).Valid(); err != nil {
		return err
	}
	(*core.Core)(c).Close()
	return nil
}
