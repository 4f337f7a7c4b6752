package rlock

import (
	"context"
	"time"

	"github.com/redis/rueidis"

	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/store"
)

// defaultFenceExpiry leaves a counter that has no TTL as it is. That counter may be Java's, and Java's
// tokens would start again from 1 if it expired.
var defaultFenceExpiry = store.FenceExpiry{TTL: 30 * 24 * time.Hour, SparePermanent: true}

// Fence returns a token that is higher than that of every earlier hold of this name. Send it
// with each write to another store, and have the store refuse tokens below the highest it has seen.
//
// held must carry a hold on this lock. The first call asks Redis; later ones, and those of
// re-entries, get the same token. Tokens are about the server's time in microseconds, so they
// rise even after Redis has lost its data.
//
// The counter in Redis expires 30 days after its last use, unless it was found without a TTL. See
// [WithFenceTTL] and [WithPermanentFence].
//
// Fence works while [rcoord.Client.Shutdown] waits for the holder, although Shutdown has ended held.
func (m *Mutex) Fence(held context.Context) (int64, error) {
	token, err := m.config.Fence(held, m.config.fenceExpiry)
	return token, errs.About("fence", m.config.Name, err)
}

// Exec runs cmds atomically, and once, if Redis still has the hold that held carries. If not,
// it runs none and returns [ErrLost]. After [ErrUnknownOutcome] they may or may not have run.
//
// As in MULTI, none runs if one is unknown, has the wrong number of arguments or is forbidden to the
// user. That is [ErrInvalid], and so are a command that is not allowed in a script, SELECT, and a write
// to the lock's own key. Also as in MULTI, a command that fails while it runs, as on a key of the wrong
// type, does not undo the others: Exec returns all the replies and the first error among them.
//
// The commands run in a script, so the replies have RESP2's shapes, and an integer of 2^53 or more is
// an error. On a Cluster their keys must be in the lock's slot, and while that slot moves Exec waits,
// for up to a minute. Before Redis 7, several commands are first checked with MULTI and DISCARD, which
// takes two more round trips and needs the right to run MULTI.
//
// Exec works while [rcoord.Client.Shutdown] waits for the holder, although Shutdown has ended held.
func (m *Mutex) Exec(held context.Context, cmds ...rueidis.Completed) ([]rueidis.RedisMessage, error) {
	replies, err := m.config.Exec(held, cmds)
	return replies, errs.About("exec under", m.config.Name, err)
}
