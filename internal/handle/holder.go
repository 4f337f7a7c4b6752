package handle

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rcoord/rcoord/internal/client"
	"github.com/rcoord/rcoord/internal/engine"
	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/hold"
	"github.com/rcoord/rcoord/internal/keylock"
)

// holder is one caller's use of a grant, with the holds of that caller and its re-entries. During a
// local turn, one grant has several holders, one after another.
//
// The holder embeds the grant so that it can be the hold.Grant of its holds. That is how holderOf
// gets from a hold back to the holder.
type holder struct {
	*engine.Grant
	holds     hold.Set
	client    *client.Client
	began     time.Time     // for the observer
	fence     atomic.Int64  // 0 until Fence has been answered
	extending keylock.Table // keeps calls of Extend from overlapping

	releasing  sync.WaitGroup
	releaseErr error
}

func holderOf(h *hold.Hold) *holder {
	found, _ := h.Grant().(*holder)
	return found
}

// startHolding returns the outermost hold on a grant. If the grant has already ended, it gives the
// grant back and fails.
func (s *Spec) startHolding(ctx context.Context, grant *engine.Grant) (Hold, error) {
	holder := &holder{Grant: grant, client: s.Client, began: s.Client.Engine().Start()}
	outermost := holder.holds.Init(ctx, holder, s.reentryKey(), s.reading())
	err := grant.Bind(holder.grantEnded)
	if err == nil {
		return Hold{outermost}, nil
	}

	holder.holds.End(err)
	const unused = true
	grant.Release(unused, func(error) {})
	if errors.Is(err, errs.ErrLost) {
		// The caller never held the lock, so it is not told of a loss.
		return Hold{}, errs.Both(engine.ErrLapsed, errs.UnknownOutcomeOf(err))
	}
	return Hold{}, err
}

// grantEnded passes on to the holds why their grant has ended.
func (h *holder) grantEnded(err error) {
	if !errors.Is(err, errs.ErrClosed) {
		h.holds.End(err)
		return
	}
	// ErrClosed may be only Shutdown's request to stop. The grant can then still be lost or closed, and
	// it does not call this function a second time.
	h.holds.Stop(err)
	h.AfterEnd(h.holds.End)
}

// beginRelease returns the callback for the engine's call that ends the grant.
func (h *holder) beginRelease() (done func(error)) {
	h.releasing.Add(1)
	return func(err error) {
		h.releaseErr = err
		h.releasing.Done()
	}
}

// awaitRelease waits for the callback from beginRelease, and returns its error. ctx is only for the
// observer: the engine limits the wait.
func (h *holder) awaitRelease(ctx context.Context) error {
	h.releasing.Wait()
	h.emitRelease(ctx)
	return h.releaseErr
}

func (h *holder) emitRelease(ctx context.Context) {
	claim := h.Claim()
	h.client.Engine().Emit(OrBackground(ctx), engine.EventRelease, claim.Primitive, claim.Key, h.began, h.releaseErr)
}
