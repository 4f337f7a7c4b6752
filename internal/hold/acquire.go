package hold

import (
	"context"
	"errors"
	"time"

	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/event"
	"github.com/rcoord/rcoord/internal/queue"
	"github.com/rcoord/rcoord/internal/store"
)

// Acquire takes a hold, or re-enters the one that ctx carries. The wait counts from began.
func (s *Spec) Acquire(ctx context.Context, began time.Time) (*Hold, error) {
	if err := s.Ready(ctx); err != nil {
		return nil, err
	}
	if outer := s.find(ctx); outer != nil {
		if h, err := outer.reenter(ctx, s, began); !errors.Is(err, errReleased) {
			return h, err
		}
	}
	for {
		tenure, err := s.Core.Table().Acquire(ctx, s.Object, s.Terms, s.Wait, began)
		var h *Hold
		if err == nil {
			h, err = s.begin(ctx, tenure)
		}
		// A tenure can be lost in the instant before it gets its holder.
		if tenure != nil && errors.Is(err, errs.ErrLost) {
			if s.Wait == queue.Forever || time.Since(began) < s.Wait {
				continue
			}
			err = errs.Both(errs.ErrUnavailable, errors.New("the grant had lapsed when it arrived"))
		}
		s.Core.Config().Sink.Emit(ctx, event.Acquire, s.Object.Primitive, s.Object.Key, began, err)
		return h, err
	}
}

// Await waits for a grant of a kind that has no holds.
func (s *Spec) Await(ctx context.Context) error {
	if err := s.Ready(ctx); err != nil {
		return err
	}
	began := time.Now()
	_, err := s.Core.Table().Acquire(ctx, s.Object, s.Terms, s.Wait, began)
	if s.Object.Spends {
		s.Core.Config().Sink.Emit(ctx, event.Acquire, s.Object.Primitive, s.Object.Key, began, err)
	}
	return err
}

// Resume makes a hold of a token from Transfer.
func (s *Spec) Resume(ctx context.Context, token string) (*Hold, error) {
	if err := s.Ready(ctx); err != nil {
		return nil, err
	}
	if token == "" {
		return nil, errs.Invalid("token is empty")
	}
	sink := s.Core.Config().Sink
	began := sink.Start()
	tenure, err := s.Core.Table().Resume(ctx, s.Object, s.Terms, token)
	var h *Hold
	if err == nil {
		h, err = s.begin(ctx, tenure)
	}
	sink.Emit(ctx, event.Acquire, s.Object.Primitive, s.Object.Key, began, err)
	return h, err
}

// begin makes the outermost hold on a tenure, or gives the tenure up.
func (s *Spec) begin(ctx context.Context, tenure *queue.Tenure) (*Hold, error) {
	f := &family{core: s.Core, tenure: tenure, began: s.Core.Config().Sink.Start()}
	h := newHold(ctx, f, nil, s.Terms.Weight > 0)
	f.first[0] = h
	f.live = f.first[:]
	if err := tenure.Bind(f); err != nil {
		h.cancel(err)
		tenure.ForgoMinHold()
		_ = tenure.Release(ctx)
		return nil, err
	}
	return h, nil
}

// find returns the innermost hold on the Spec's lock that ctx carries, released or not.
func (s *Spec) find(ctx context.Context) *Hold {
	if s.Object.Kind == store.Semaphore {
		return nil
	}
	for h := carried(ctx); h != nil; h = h.outer {
		if claim := h.family.tenure.Claim(); h.family.core == s.Core && claim.Key == s.Object.Key && claim.Kind != store.Semaphore {
			return h
		}
	}
	return nil
}
