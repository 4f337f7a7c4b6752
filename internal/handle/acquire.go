package handle

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/rcoord/rcoord/internal/client"
	"github.com/rcoord/rcoord/internal/engine"
	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/hold"
	"github.com/rcoord/rcoord/internal/store"
)

func (s *Spec) key() hold.Key {
	if s.Object.Kind == store.Semaphore {
		return hold.Key{}
	}
	if s.Object.Kind == store.Once { // A lock of the same name must not re-enter it.
		return hold.Key{Client: "once " + s.Client.ID(), Name: s.Object.Key}
	}
	return hold.Key{Client: s.Client.ID(), Name: s.Object.Key}
}

func (s *Spec) emit(ctx context.Context, began time.Time, err error) {
	s.Client.Engine().Emit(ctx, engine.EventAcquire, s.Object.Primitive, s.Object.Key, began, err)
}

// Acquire takes a hold, or re-enters the one that ctx carries. The wait counts from began.
func (s *Spec) Acquire(ctx context.Context, began time.Time) (h Hold, err error) {
	if err := s.Ready(ctx); err != nil {
		return h, err
	}
	if outer := hold.Find(ctx, s.key()); outer != nil {
		if h.Hold, err = outer.Reenter(ctx, s.Terms.Weight > 0, s.Wait, began); !errors.Is(err, hold.ErrReleased) {
			return h, err
		}
	}
	h, _, err = s.take(ctx, began)
	s.emit(ctx, began, err)
	return h, err
}

// take gets a hold from Redis. For a store.Once it may get another caller's run instead.
func (s *Spec) take(ctx context.Context, began time.Time) (h Hold, shared *store.SharedRun, err error) {
	s.Client.BeginAcquire()
	defer s.Client.EndAcquire()
	var doubt error // of any round
	// A process that is paused can lose a grant before it has a holder.
	for again := true; again; {
		var got engine.Acquired
		got, err = s.Client.Acquire(ctx, s.Object, s.termsFor(ctx), s.Wait, began)
		if err != nil {
			break
		}
		if got.Shared != nil {
			return Hold{}, got.Shared, nil
		}
		h, err = s.begin(ctx, got.Grant)
		doubt = cmp.Or(doubt, errs.UnknownOutcomeOf(err))
		again = errors.Is(err, engine.ErrLapsed) && (s.Wait == engine.Forever || time.Since(began) < s.Wait)
	}
	return h, nil, errs.WithUnknownOutcome(err, doubt)
}

// Await waits for a grant of a kind that has no holds.
func (s *Spec) Await(ctx context.Context) error {
	if err := s.Ready(ctx); err != nil {
		return err
	}
	began := time.Now()
	_, err := s.Client.Acquire(ctx, s.Object, s.termsFor(ctx), s.Wait, began)
	if s.Object.Spends {
		s.emit(ctx, began, err)
	}
	return err
}

// Resume makes a hold of a token from Transfer.
func (s *Spec) Resume(ctx context.Context, token string) (h Hold, err error) {
	if err := s.Ready(ctx); err != nil {
		return h, err
	}
	if token == "" {
		return h, errs.Invalid("token is empty")
	}
	s.Client.BeginAcquire()
	defer s.Client.EndAcquire()
	began := time.Now()
	g, err := client.Await(ctx, func(done func(*engine.Grant, error)) client.Canceller {
		return s.Client.Engine().Resume(s.Object, s.termsFor(ctx), token, done)
	})
	if err == nil {
		h, err = s.begin(ctx, g)
	}
	s.emit(ctx, began, err)
	return h, err
}

// begin makes the outermost hold on a grant, or gives the grant up.
func (s *Spec) begin(ctx context.Context, g *engine.Grant) (Hold, error) {
	t := &tree{Grant: g, client: s.Client, began: s.Client.Engine().Start()}
	h := t.holds.Plant(ctx, t, s.key(), s.Terms.Weight > 0)
	err := g.Bind(t.grantEnded)
	if err == nil {
		return Hold{h}, nil
	}
	t.holds.End(err)
	if g.Release(true, func(error) {}); errors.Is(err, errs.ErrLost) {
		err = errs.Both(engine.ErrLapsed, errs.UnknownOutcomeOf(err))
	}
	return Hold{}, err
}
