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

// Downgrade ends a write hold, and returns the read hold that it has become.
func (h Hold) Downgrade(ctx context.Context) (read Hold, err error) {
	t := treeOf(h.Hold)
	if err := t.client.Ready(ctx); err != nil {
		return read, err
	}
	refusal := errs.Ended(ctx)
	switch {
	case t.Claim().Kind != store.Lock:
		refusal = errs.Invalid("a NewSetNX lock has no readers")
	case h.Reading():
		refusal = errs.Invalid("it is a read hold already")
	case t.Terms().MinHold > 0:
		refusal = errs.Invalid("a hold taken WithMinHold cannot be downgraded")
	}
	if err := h.RetireAlone(refusal); err != nil {
		return read, err
	}
	t.client.BeginAcquire()
	defer t.client.EndAcquire()
	ctx, stop := h.SuccessorContext(ctx)
	s, began := Spec{Client: t.client, Object: t.Claim().Object, Terms: wait.Terms{Weight: 1}}, time.Now()
	asked := false
	g, err := client.Await(ctx, func(done func(*engine.Grant, error)) client.Canceller {
		asked = true
		return t.Downgrade(done)
	})
	if !asked { // ctx ended after the hold had, or with its loss.
		t.Release(false, func(error) {})
		err = h.preferLossError(err)
	}
	t.outcome = err
	if _ = t.released(ctx); err == nil {
		read, err = s.begin(ctx, g)
	}
	if s.emit(ctx, began, err); err != nil {
		stop()
		return read, err
	}
	context.AfterFunc(read.Context(), stop)
	return read, nil
}

// Downgrade fails: the members would not become reads at one moment.
func (Bundle) Downgrade(context.Context) (Hold, error) {
	return Hold{}, errs.Invalid("a hold on several locks cannot be downgraded")
}
