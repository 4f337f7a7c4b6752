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

var errStillInside = fmt.Errorf("%w: an earlier caller has lost the lock, and has yet to unlock it", errs.ErrNotAcquired)

// Keyed locks and unlocks by name, for interfaces that have no place for a [Hold]. The locks are
// those of [New]. It is safe for concurrent use.
//
// A caller learns of a loss only from Unlock. Until then other processes can have the lock, but
// no other caller of this Keyed can, so an Unlock never frees a successor's lock.
type Keyed struct {
	client *rcoord.Client
	opts   []Option

	mu     sync.Mutex
	inside map[string]*occupant
}

// occupant is a caller between Lock and Unlock.
type occupant struct {
	hold handle.Hold
	left chan struct{}
}

// NewKeyed returns a Keyed whose locks all have the given options.
func NewKeyed(c *rcoord.Client, opts ...Option) *Keyed {
	return &Keyed{client: c, opts: slices.Clone(opts), inside: map[string]*occupant{}}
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
	o := k.inside[name]
	delete(k.inside, name)
	k.mu.Unlock()
	if o == nil {
		return errs.About("unlock", name, ErrNotHeld)
	}
	close(o.left)
	return errs.About("unlock", name, o.hold.Release(ctx))
}

// lock asks Redis first, so that callers have its queue, and its answers in an outage. Only after
// a loss can it then find somebody inside.
func (k *Keyed) lock(ctx context.Context, s *handle.Spec) error {
	var doubt error
	for began := time.Now(); ; {
		h, err := s.Acquire(ctx, began)
		if err == nil {
			earlier := k.enter(s.Name, h)
			if earlier == nil {
				return nil
			}
			doubt = cmp.Or(h.GiveBack(ctx), doubt)
			err = earlier.await(ctx, s, began)
		}
		if err != nil {
			return &rcoord.AcquireError{Name: s.Name, Err: errs.WithUnknownOutcome(err, doubt)}
		}
	}
}

// enter returns whoever is inside, or else makes h's caller the one.
func (k *Keyed) enter(name string, h handle.Hold) *occupant {
	k.mu.Lock()
	defer k.mu.Unlock()
	earlier := k.inside[name]
	if earlier == nil {
		k.inside[name] = &occupant{hold: h, left: make(chan struct{})}
	}
	return earlier
}

func (o *occupant) await(ctx context.Context, s *handle.Spec, began time.Time) error {
	var timeUp <-chan time.Time
	if s.Wait != engine.Forever {
		timeUp = time.After(s.Wait - time.Since(began))
	}
	select {
	case <-o.left:
		return nil
	case <-s.Client.Stopping():
		return ErrClosed
	case <-timeUp:
	case <-ctx.Done():
	}
	return errs.Both(errStillInside, errs.Ended(ctx))
}
