// Package rsemaphore limits how much of something the replicas of a service use.
//
// A [Semaphore] lends permits: they are leased like a lock, and come back when their holder
// releases them or dies. Use it to cap concurrency.
//
//	err := rsemaphore.New(c, "partner-api", 10).Do(ctx, 1, call)
//
// A [Counter] gives them away: nobody owns what was taken, and anyone may add more. Use it for
// stock, or to share Redisson's RSemaphore.
package rsemaphore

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
