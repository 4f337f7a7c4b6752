package rlock

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/internal/engine"
	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/handle"
)

var errNotUnlocked = fmt.Errorf("%w: an earlier caller has lost the lock, and has yet to unlock it", errs.ErrNotAcquired)

// Keyed locks and unlocks by name, for interfaces that have no place for a [Hold]. The locks are
// those of [New]. It is safe for concurrent use.
//
// A caller learns of a loss only from Unlock. Until then other processes can have the lock, but
// no other caller of this Keyed can, so an Unlock never frees a successor's lock.
type Keyed struct {
	client *rcoord.Client
	opts   []Option

	mu      sync.Mutex
	holders map[string]*keyedHolder // by name
}

// keyedHolder is a caller between Lock and Unlock. It may have lost the lock.
type keyedHolder struct {
	hold     handle.Hold
	unlocked chan struct{}
}

// NewKeyed returns a Keyed whose locks all have the given options.
func NewKeyed(c *rcoord.Client, opts ...Option) *Keyed {
	return &Keyed{client: c, opts: slices.Clone(opts), holders: map[string]*keyedHolder{}}
}

// Lock waits for the named lock, and fails as [Mutex.Lock] does. ctx limits only the wait.
func (k *Keyed) Lock(ctx context.Context, name string) error {
	return k.lock(ctx, &New(k.client, name, k.opts...).config.Spec)
}

// TryLock is Lock that never waits.
func (k *Keyed) TryLock(ctx context.Context, name string) error {
	return k.lock(ctx, New(k.client, name, k.opts...).config.NoWait())
}

// Unlock is [Hold.Unlock] for the named lock, and is owed once for each Lock that succeeded.
// It returns [ErrNotHeld] if no caller of this Keyed has the name.
func (k *Keyed) Unlock(ctx context.Context, name string) error {
	k.mu.Lock()
	holder := k.holders[name]
	delete(k.holders, name)
	k.mu.Unlock()
	if holder == nil {
		return errs.About("unlock", name, ErrNotHeld)
	}
	close(holder.unlocked)
	return errs.About("unlock", name, holder.hold.Release(ctx))
}

func (k *Keyed) lock(ctx context.Context, s *handle.Spec) error {
	began := time.Now()
	var unknownOutcome error // of any attempt
	fail := func(err error) error {
		return &rcoord.AcquireError{Name: s.Name, Err: errs.WithUnknownOutcome(err, unknownOutcome)}
	}
	for {
		// Redis is asked first, so that callers wait in its queue and get the usual errors in an outage.
		h, err := s.Acquire(ctx, began)
		if err != nil {
			return fail(err)
		}
		earlier := k.register(s.Name, h)
		if earlier == nil {
			return nil
		}

		// The earlier holder has lost the lock, but has not called Unlock yet. That call would free h.
		giveBackErr := h.GiveBack(ctx)
		unknownOutcome = cmp.Or(giveBackErr, unknownOutcome)
		err = earlier.awaitUnlock(ctx, s, began)
		if err != nil {
			return fail(err)
		}
	}
}

// register makes h the hold that Unlock releases, unless the name has a holder. It returns that holder, or nil.
func (k *Keyed) register(name string, h handle.Hold) (earlier *keyedHolder) {
	k.mu.Lock()
	defer k.mu.Unlock()
	earlier = k.holders[name]
	if earlier == nil {
		k.holders[name] = &keyedHolder{hold: h, unlocked: make(chan struct{})}
	}
	return earlier
}

// awaitUnlock waits for the holder's Unlock, within the wait of the call that began at began.
func (h *keyedHolder) awaitUnlock(ctx context.Context, s *handle.Spec, began time.Time) error {
	var timeUp <-chan time.Time
	if s.Wait != engine.Forever {
		timeUp = time.After(s.Wait - time.Since(began))
	}
	select {
	case <-h.unlocked:
		return nil
	case <-s.Client.Stopping():
		return ErrClosed
	case <-timeUp:
	case <-ctx.Done():
	}
	return errs.Both(errNotUnlocked, errs.Ended(ctx))
}
