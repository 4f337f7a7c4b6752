package handle

import (
	"context"
	"time"

	"github.com/rcoord/rcoord/internal/client"
	"github.com/rcoord/rcoord/internal/engine"
	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/store"
	"github.com/rcoord/rcoord/internal/wait"
)

// Downgrade ends a write hold, and returns the read hold that replaces it.
func (h Hold) Downgrade(ctx context.Context) (Hold, error) {
	writer := h.holder()
	if err := writer.client.Ready(ctx); err != nil {
		return Hold{}, err
	}
	refusal := h.downgradeRefusal(ctx)
	err := h.MarkReleasedIfOnly(refusal)
	if err != nil {
		return Hold{}, err
	}
	writer.client.BeginAcquire()
	defer writer.client.EndAcquire()

	ctx, stop := h.SuccessorContext(ctx)
	began := time.Now()
	grant, err := h.downgradeGrant(ctx)
	writer.releaseErr = err
	writer.emitRelease(ctx)

	reader := Spec{Client: writer.client, Object: writer.Claim().Object, Terms: wait.Terms{Weight: 1}}
	var read Hold
	if err == nil {
		read, err = reader.startHolding(ctx, grant)
	}
	reader.emitAcquire(ctx, began, err)
	if err != nil {
		stop()
		return Hold{}, err
	}
	context.AfterFunc(read.Context(), stop)
	return read, nil
}

// downgradeRefusal returns why the hold cannot be downgraded with ctx, or nil.
func (h Hold) downgradeRefusal(ctx context.Context) error {
	ctxErr := errs.Ended(ctx)
	switch {
	case h.holder().Claim().Kind != store.Lock:
		return errs.Invalid("a NewSetNX lock has no readers")
	case h.Reading():
		return errs.Invalid("it is a read hold already")
	case h.holder().Terms().MinHold > 0:
		return errs.Invalid("a hold taken WithMinHold cannot be downgraded")
	}
	return ctxErr
}

// downgradeGrant exchanges the grant of h, which has been marked as released, for a reader's.
// The writer's grant ends even if that fails.
func (h Hold) downgradeGrant(ctx context.Context) (*engine.Grant, error) {
	writer := h.holder()
	started := false
	grant, err := client.Await(ctx, func(done func(*engine.Grant, error)) client.Canceller {
		started = true
		return writer.Downgrade(done)
	})
	if started {
		return grant, err
	}
	// ctx ended just after the hold was marked, or it ended because the hold was lost. The caller can
	// no longer release the grant, so that is done here.
	const unused = false
	writer.Release(unused, func(error) {})
	return nil, h.preferLossError(err)
}

// Downgrade fails, because the locks would not all become reads at the same moment.
func (Bundle) Downgrade(context.Context) (Hold, error) {
	return Hold{}, errs.Invalid("a hold on several locks cannot be downgraded")
}
