package hold

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/queue"
)

// Bundle is several holds, each acquired with the ctx of the one before.
type Bundle struct {
	holds []*Hold
	ended context.Context // ends with the first of them, whatever the caller's ctx does
}

// AcquireAll takes a hold for every Spec, in order, or none. On failure it also returns the
// Spec that failed.
func AcquireAll(ctx context.Context, specs []*Spec) (*Bundle, *Spec, error) {
	began := time.Now()
	for {
		b := &Bundle{}
		var end context.CancelCauseFunc
		b.ended, end = context.WithCancelCause(context.Background())
		failed, err := b.acquire(ctx, specs, began, end)
		lost := b.Err()
		if err == nil && lost == nil {
			return b, nil, nil
		}
		for _, h := range b.holds {
			if h.parent == nil {
				h.family.tenure.ForgoMinHold()
			}
		}
		_ = b.Release(ctx)
		switch {
		case lost == nil:
			return nil, failed, err
		case !errors.Is(lost, errs.ErrLost):
			return nil, failed, lost
		case ctx.Err() != nil:
			return nil, failed, errs.Both(errs.ErrNotAcquired, errs.Ended(ctx))
		case failed.Wait != queue.Forever && time.Since(began) >= failed.Wait:
			return nil, failed, fmt.Errorf("%w: an earlier member's lease ended during the wait", errs.ErrNotAcquired)
		}
	}
}

// acquire returns the last Spec that it tried.
func (b *Bundle) acquire(ctx context.Context, specs []*Spec, began time.Time, end func(error)) (s *Spec, err error) {
	for _, s = range specs {
		h, err := s.Acquire(ctx, began)
		if err != nil {
			return s, err
		}
		h.family.mu.Lock()
		if h.onEnd = end; h.err != nil {
			end(h.err)
		}
		h.family.mu.Unlock()
		b.holds, ctx = append(b.holds, h), h.Context()
	}
	return s, nil
}

// Context returns the held ctx, which carries every hold.
func (b *Bundle) Context() context.Context { return b.holds[len(b.holds)-1].Context() }

// Done is closed when any of the holds is released or lost.
func (b *Bundle) Done() <-chan struct{} {
	_ = b.Err()
	return b.ended.Done()
}

// Err returns nil while Done is open, and then why it was closed.
func (b *Bundle) Err() error {
	for _, h := range b.holds {
		_ = h.Err()
	}
	return context.Cause(b.ended)
}

// Release releases the holds together, so that a shard that does not answer keeps only its own.
func (b *Bundle) Release(ctx context.Context) error {
	failures := make([]error, len(b.holds))
	var releases sync.WaitGroup
	for i, h := range slices.Backward(b.holds) {
		last, err := h.retire()
		if failures[i] = err; errors.Is(err, errs.ErrNotHeld) {
			break // Another call is releasing them.
		}
		if last {
			releases.Go(func() { failures[i] = h.family.release(ctx) })
		}
	}
	releases.Wait()
	return errors.Join(failures...)
}

// Extend extends every hold, and stops at the first failure.
func (b *Bundle) Extend(ctx context.Context, d time.Duration) error {
	for _, h := range b.holds {
		if err := h.Extend(ctx, d); err != nil {
			return err
		}
	}
	return nil
}

// Transfer fails: a token stands for one lock.
func (b *Bundle) Transfer(context.Context, time.Duration) (string, error) {
	return "", errs.Invalid("a hold on several locks cannot be transferred")
}
