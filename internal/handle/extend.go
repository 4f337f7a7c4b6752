package handle

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/rcoord/rcoord/internal/client"
	"github.com/rcoord/rcoord/internal/engine"
	"github.com/rcoord/rcoord/internal/errs"
)

// Extend makes a fixed lease end d from now.
func (h Hold) Extend(ctx context.Context, d time.Duration) error {
	holder := h.holder()
	invalid := errs.Both(holder.client.Ready(ctx), engine.CheckLease("d", d))
	if err := cmp.Or(invalid, h.errIgnoringShutdown()); err != nil {
		return err
	}
	if holder.Renewed() {
		return errs.Invalid("Extend is for holds taken WithFixedTTL; the watchdog renews this one")
	}
	ctx, stop := h.ignoreShutdown(ctx)
	defer stop()

	// The engine takes one Extend of a grant at a time. The table is the holder's own, so any key will do.
	lock, err := holder.extending.Lock(ctx, holder.client.Life(), []string{""})
	if err != nil {
		return h.preferLossError(err)
	}
	defer lock.Unlock()

	_, err = client.Await(ctx, func(done func(struct{}, error)) client.Canceller {
		return holder.Extend(d, func(err error) { done(struct{}{}, err) })
	})
	if errors.Is(err, errs.ErrUnavailable) && ctx.Err() == nil {
		// Otherwise the waiting calls would each wait for the same outage, one after another.
		lock.FailWaiters(err)
	}
	return h.preferLossError(err)
}

// Extend extends every hold, and stops at the first failure.
func (b Bundle) Extend(ctx context.Context, d time.Duration) error {
	for _, h := range b.Holds() {
		err := Hold{h}.Extend(ctx, d)
		if err != nil {
			return err
		}
	}
	return nil
}
