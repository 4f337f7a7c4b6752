// Package rlock has locks that exclude across processes: reentrant, fair, read-write, several
// at once, and one that runs beside hand-rolled SETNX code.
//
//	err := rlock.New(c, "sku:42").Do(ctx, func(ctx context.Context) error {
//		return sell(ctx)
//	})
//
// # The held ctx
//
// Lock and Do give a ctx that is a child of the caller's, and also ends at Unlock or, with cause
// [ErrLost], before Redis lets anyone else in. Cancelling never frees the lock: only Unlock, or
// the end of Do's function, does.
//
// # Re-entry
//
// Locking a name with a ctx that holds it re-enters, through any Mutex of the same Client and
// without asking Redis. Any other ctx is a new contender. A hold admits one direct child at a
// time, so goroutines that share a held ctx take turns. Redis is released at the last Unlock.
// Use [Detach] for work that should contend anew.
//
// # Late writes
//
// A process can be paused after it has checked its ctx, and write when the lock is another's.
// [Mutex.Exec] makes that impossible for writes to Redis, and [Mutex.Fence] for other stores.
package rlock

import "github.com/rcoord/rcoord/internal/errs"

// The errors of package rcoord, which documents them.
var (
	ErrNotAcquired    = errs.ErrNotAcquired
	ErrUnavailable    = errs.ErrUnavailable
	ErrLost           = errs.ErrLost
	ErrNotHeld        = errs.ErrNotHeld
	ErrUnknownOutcome = errs.ErrUnknownOutcome
	ErrInvalid        = errs.ErrInvalid
	ErrClosed         = errs.ErrClosed
)
