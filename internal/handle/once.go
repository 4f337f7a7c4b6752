package handle

import (
	"context"
	"fmt"
	"time"

	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/hold"
	"github.com/rcoord/rcoord/internal/store"
)

// afterCaller is how long a run without a timeout may go on once its caller has gone.
const afterCaller = time.Minute

// Share returns the right to run a store.Once, or else the run of somebody who has run it.
func (s *Spec) Share(ctx context.Context, began time.Time) (Hold, *store.SharedRun, error) {
	if err := errs.Ended(ctx); err != nil {
		return Hold{}, nil, err
	}
	patience := cachePatience
	if s.Wait > 0 {
		patience = min(patience, s.Wait)
	}
	// The script gets past any failure of this read, or explains it.
	msg, err := s.fromCache(ctx, patience, "ZRANGE", "0", "2")
	if err == nil {
		members, _ := msg.AsStrSlice()
		result, kept := store.Kept(members)
		if kept {
			return Hold{}, &store.SharedRun{Result: result}, nil
		}
	} else if ctx.Err() != nil {
		return Hold{}, nil, errs.Unanswered(ctx)
	}
	if outer := hold.Find(ctx, s.key()); outer != nil && outer.Err() == nil {
		return Hold{}, nil, errs.Invalid("fn asks for its own result")
	}
	return s.take(ctx, began)
}

// Forget removes the result of a store.Once. The reply can overtake the invalidation, so the client
// then does without its cache of the key until whatever is in there has expired.
func (s *Spec) Forget(ctx context.Context) error {
	_, err := s.Client.Do(ctx, s.Object.Forget())
	useCacheAgain := s.Client.Uncached().Add(s.Object.Key)
	time.AfterFunc(cacheFor, useCacheAgain)
	return err
}

// RunContext returns the ctx for the function of a run, for a call that began with caller at began.
//
// Work that is cancelled halfway is done again by the next caller, so the ctx does not end with
// caller. It gets caller's whole timeout afresh: a waiter who takes over has used most of its own.
func (h Hold) RunContext(caller context.Context, began time.Time) (ctx context.Context, stop func()) {
	deadline, limited := caller.Deadline()
	if limited {
		ctx, end := h.WithoutCaller(deadline.Add(time.Since(began)))
		return ctx, func() { end(nil) }
	}
	ctx, end := h.WithoutCaller(time.Time{})
	stopWatching := context.AfterFunc(caller, func() {
		timer := time.NewTimer(afterCaller)
		defer timer.Stop()
		select {
		case <-timer.C:
			end(fmt.Errorf("the caller went away a minute ago: %w", errs.Ended(caller)))
		case <-ctx.Done():
		}
	})
	return ctx, func() {
		stopWatching()
		end(nil)
	}
}

// Keep ends a run with its result.
func (h Hold) Keep(result store.Result, keep time.Duration) error {
	return h.finish(func(t *tree) { t.Keep(result, keep, t.done) })
}

// Fail ends a run with the text of its failure.
func (h Hold) Fail(text string) error {
	return h.finish(func(t *tree) { t.Fail(text, t.done) })
}

// finish retires the hold, and waits for the request that send starts.
func (h Hold) finish(send func(*tree)) error {
	last, err := h.Retire()
	if !last {
		return err
	}
	t := treeOf(h.Hold)
	t.releasing.Add(1)
	send(t)
	return t.released(h.Context())
}
