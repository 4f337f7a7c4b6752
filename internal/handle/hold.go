package handle

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"github.com/rcoord/rcoord/internal/client"
	"github.com/rcoord/rcoord/internal/engine"
	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/hold"
	"github.com/rcoord/rcoord/internal/keylock"
	"github.com/rcoord/rcoord/internal/store"
)

// tree is one holder's use of a grant.
type tree struct {
	*engine.Grant
	holds     hold.Tree
	client    *client.Client
	began     time.Time
	fence     atomic.Int64
	extending keylock.Table

	releasing sync.WaitGroup
	outcome   error // of the release
}

func treeOf(h *hold.Hold) *tree {
	t, _ := h.Grant().(*tree)
	return t
}

func (t *tree) done(err error) {
	t.outcome = err
	t.releasing.Done()
}

// released waits for done, and reports it.
func (t *tree) released(ctx context.Context) error {
	t.releasing.Wait()
	claim := t.Claim()
	t.client.Engine().Emit(OrBackground(ctx), engine.EventRelease, claim.Primitive, claim.Key, t.began, t.outcome)
	return t.outcome
}

// Hold is a hold, with the calls that ask Redis.
type Hold struct{ *hold.Hold }

// Release ends the hold, and with the tree's last the grant. ctx is only for the observer.
func (h Hold) Release(ctx context.Context) error { return h.release(ctx, false) }

// GiveBack is Release for a hold under which nothing was done, and so has no minimum. Its
// only error is that of doubt.
func (h Hold) GiveBack(ctx context.Context) error {
	_ = h.release(ctx, h.Outermost())
	return h.unknownOutcome()
}

// unknownOutcome returns ErrUnknownOutcome if giving the hold back may have left its minimum, which no lease
// would undo.
func (h Hold) unknownOutcome() error {
	if t := treeOf(h.Hold); h.Outermost() && t.outcome != nil && t.Terms().MinHold > t.Terms().TTL {
		return errs.ErrUnknownOutcome
	}
	return nil
}

func (h Hold) release(ctx context.Context, unused bool) error {
	if last, err := h.Retire(); !last {
		return err
	}
	t := treeOf(h.Hold)
	t.releasing.Add(1)
	t.Release(unused, t.done)
	return t.released(ctx)
}

// Extend gives a fixed lease d from now.
func (h Hold) Extend(ctx context.Context, d time.Duration) error {
	t := treeOf(h.Hold)
	if err := cmp.Or(errs.Both(t.client.Ready(ctx), engine.CheckLease("d", d)), h.standing()); err != nil {
		return err
	}
	if t.Renewed() {
		return errs.Invalid("Extend is for holds taken WithFixedTTL; the watchdog renews this one")
	}
	ctx, stop := h.ignoreShutdown(ctx)
	defer stop()
	lock, err := t.extending.Lock(ctx, t.client.Life(), []string{""})
	if err != nil {
		return h.preferLossError(err)
	}
	defer lock.Unlock()
	_, err = client.Await(ctx, func(done func(struct{}, error)) client.Canceller {
		return t.Extend(d, func(err error) { done(struct{}{}, err) })
	})
	if errors.Is(err, errs.ErrUnavailable) && ctx.Err() == nil {
		lock.FailWaiters(err)
	}
	return h.preferLossError(err)
}

// preferLossError has the held ctx end before the caller hears of a loss. It also tells a call that was never
// sent, because its ctx ended with the hold, why.
func (h Hold) preferLossError(err error) error {
	if ended := h.standing(); err != nil && errors.Is(ended, errs.ErrLost) && !errors.Is(err, errs.ErrUnknownOutcome) {
		return ended
	}
	return err
}

// Transfer ends the hold, leaves the lock taken for ttl, and returns the token for Resume.
func (h Hold) Transfer(ctx context.Context, ttl time.Duration) (string, error) {
	t := treeOf(h.Hold)
	if err := errs.Both(t.client.Ready(ctx), engine.CheckLease("ttl", ttl)); err != nil {
		return "", err
	}
	refusal := errs.Ended(ctx)
	if h.endedByShutdown(ctx) {
		refusal = nil
	}
	if t.Claim().Weight > 0 {
		refusal = errs.Invalid("a read hold cannot be transferred")
	}
	if err := h.RetireAlone(refusal); err != nil {
		return "", err
	}
	token := store.Token(uuid.NewString(), t.Terms().Label)
	t.releasing.Add(1)
	t.Transfer(token, ttl, t.done)
	if err := t.released(ctx); err != nil {
		return "", err
	}
	return token, nil
}

// Forgotten logs a hold that is still being renewed. It is for when nothing refers to it any more,
// runs on the runtime's goroutine, and so keeps away from the engine.
func (h Hold) Forgotten() {
	if t := treeOf(h.Hold); t.Renewed() && h.KnownErr() == nil {
		t.client.Config().Log.Warn("rcoord: a hold was never released, and nothing refers to it; it is renewed until the client closes", "key", t.Claim().Key)
	}
}

// Holding is one hold, or those of All.
type Holding interface {
	Context() context.Context
	Done() <-chan struct{}
	Err() error
	Release(context.Context) error
	Extend(context.Context, time.Duration) error
	Transfer(context.Context, time.Duration) (string, error)
	Downgrade(context.Context) (Hold, error)
	Wanted() <-chan struct{}
	Forgotten()
}

// Remember has h logged if its only handle is collected before the returned cleanup is stopped.
func Remember[T any](handle *T, h Holding) runtime.Cleanup {
	return runtime.AddCleanup(handle, Holding.Forgotten, h)
}

// Evict ends the innermost hold that held carries as lost, and removes it from Redis.
// It is for package rcoordtest.
func Evict(held context.Context) error {
	h := hold.Innermost(OrBackground(held))
	if h == nil {
		return errs.Both(errs.ErrNotHeld, errors.New("ctx carries no hold"))
	}
	if err := h.Err(); err != nil {
		return err
	}
	t := treeOf(h)
	t.Lose()
	_, err := t.client.Do(context.Background(), t.Claim().Release())
	return err
}

// OrBackground returns ctx, unless that is nil.
func OrBackground(ctx context.Context) context.Context {
	if ctx == nil {
		return context.Background()
	}
	return ctx
}

// Over returns the Done of a hold that never was.
func Over() <-chan struct{} {
	done := make(chan struct{})
	close(done)
	return done
}
