package rlock

import (
	"context"
	"errors"
	"runtime"
	"time"

	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/handle"
	"github.com/rcoord/rcoord/internal/hold"
)

// Hold is one acquisition of a lock, or one re-entry. The nil Hold that a failed Lock returns
// acts as one that has been unlocked.
type Hold struct {
	name    string
	holding handle.Holding
	cleanup runtime.Cleanup
}

// absent reports whether h is a nil or zero Hold.
func (h *Hold) absent() bool { return h == nil || h.holding == nil }

// Unlock ends the held ctx and releases the lock, even if ctx has been cancelled. It returns
// [ErrLost] if the lock was lost before, and [ErrNotHeld] the second time.
//
// Whatever it returns, the hold is over. If Redis cannot be told within a few seconds, Unlock
// returns [ErrUnavailable]; the release is retried in the background, and the lease bounds it.
// If the release had to be sent again and found no hold, it returns [ErrUnknownOutcome].
func (h *Hold) Unlock(ctx context.Context) error {
	if h.absent() {
		return ErrNotHeld
	}
	h.cleanup.Stop()
	return errs.About("unlock", h.name, h.holding.Release(ctx))
}

// Extend makes d the time that remains of a [WithFixedTTL] lease, be that longer or shorter.
// After an error other than [ErrLost], the hold lasts for the shorter of the two.
// It works while [rcoord.Client.Shutdown] waits, also with the held ctx.
func (h *Hold) Extend(ctx context.Context, d time.Duration) error {
	if h.absent() {
		return ErrNotHeld
	}
	return errs.About("extend", h.name, h.holding.Extend(ctx, d))
}

// Transfer ends the hold but leaves the lock taken for ttl, and returns a one-use token with
// which any process can [Mutex.Resume] it.
//
// After [ErrInvalid], as for a hold that has been re-entered, or if ctx had ended or the Client
// was closed, the hold is as it was. After any other error it is over, and the lock is freed, once
// any minimum hold has passed. With [ErrUnknownOutcome] it may stay taken for ttl, if Redis cannot be
// told. It works while [rcoord.Client.Shutdown] waits, also with the held ctx.
func (h *Hold) Transfer(ctx context.Context, ttl time.Duration) (token string, err error) {
	if h.absent() {
		return "", ErrNotHeld
	}
	token, err = h.holding.Transfer(ctx, ttl)
	return token, errs.About("transfer", h.name, err)
}

// Downgrade makes a write hold a read hold, with no moment in which another writer could get in.
// The readers at the head of the queue come in beside it. The write is over, as after Unlock; the
// read has its label and options, and what is left of a fixed lease.
//
// The read's ctx derives from ctx. If ctx ends with the write, as the held ctx does, the read's has
// its values and deadline, and follows the ctx that the write was taken with.
//
// After [ErrInvalid], or if ctx had ended or Close had been called, the hold is as it was. ErrInvalid is
// the answer for a read, a hold that has been re-entered, and one from [All], [NewSetNX] or [WithMinHold].
// After any other error, such as the [ErrClosed] of a Shutdown, the hold is over and the lock is freed.
// On failure it returns ctx and a nil Hold.
func (h *Hold) Downgrade(ctx context.Context) (context.Context, *Hold, error) {
	if h.absent() {
		return handle.OrBackground(ctx), nil, ErrNotHeld
	}
	read, err := h.holding.Downgrade(ctx)
	if err != nil {
		return handle.OrBackground(ctx), nil, errs.About("downgrade", h.name, err)
	}
	return newHold(acquisition{ctx: ctx, name: h.name, holding: read})
}

// Wanted is closed once another caller waits for the lock, in any process, so that a long holder
// can step aside. It stays closed if that caller gives up. A try is no wait, nor is a re-entry.
// It says nothing once the hold is over, so select on [Hold.Done] too.
//
// From the first call until then, the hold asks Redis once a second and when it hears of an arrival;
// without client-side caching, four times a second.
func (h *Hold) Wanted() <-chan struct{} {
	if h.absent() {
		return nil
	}
	return h.holding.Wanted()
}

// OnWanted calls stop once, on another goroutine, when the holder should stop: the lock is
// [Hold.Wanted] or lost, or the Client is closed. It does not if the holder ends the hold before that.
func (h *Hold) OnWanted(stop func()) {
	if h.absent() || stop == nil {
		return
	}
	// The goroutine must not refer to h, or a Hold that is forgotten would never be collected and logged.
	holding := h.holding
	wanted := holding.Wanted()
	go func() {
		select {
		case <-wanted:
		case <-holding.Done():
		}
		if !errors.Is(holding.Err(), ErrNotHeld) {
			stop()
		}
	}()
}

// Done is closed when the hold is unlocked or lost, or its Client is closed. Unlike the held
// ctx, it does not follow the caller's ctx.
func (h *Hold) Done() <-chan struct{} {
	if h.absent() {
		return handle.ClosedChannel()
	}
	return h.holding.Done()
}

// Err returns nil while Done is open, and then [ErrNotHeld], [ErrLost] or [ErrClosed].
func (h *Hold) Err() error {
	if h.absent() {
		return ErrNotHeld
	}
	return h.holding.Err()
}

// Detach returns a ctx that carries none of ctx's holds, so that locking with it waits like any
// other contender. It still ends when ctx does; add [context.WithoutCancel] to outlive that.
func Detach(ctx context.Context) context.Context { return hold.WithoutHolds(handle.OrBackground(ctx)) }
