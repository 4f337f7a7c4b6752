package rcountdown

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/hub"
	"github.com/rcoord/rcoord/internal/script"
	"github.com/rcoord/rcoord/internal/task"
)

// retryPause separates the attempts of a waiter that is riding out an outage.
const retryPause = 250 * time.Millisecond

// Our own scripts record how each round ends. When Java ends one, Redis has only a missing key,
// which we call vanished, and the way to tell zero from deletion is Redisson's announcement.
var (
	errVanished  = fmt.Errorf("%w: its key was removed", ErrAborted)
	errHeardZero = errors.New("zero was announced")
	errHeardSet  = errors.New("a deletion or a new count was announced")
)

// Wait returns nil once the count has reached zero, even if the latch is set again at once, and
// at once if the latch is unset. It returns [ErrExpired] or [ErrAborted] if the count ends in
// another way. Only ctx limits the wait, and its error then matches [ErrNotAcquired] too.
func (l *Latch) Wait(ctx context.Context) error {
	err := l.spec.Ready(ctx)
	if err == nil {
		err = l.wait(ctx)
	}
	return errs.About("wait for", l.spec.Name, err)
}

func (l *Latch) wait(ctx context.Context) error {
	round, err := l.spec.Object.ReadLatch(ctx, 0)
	if err != nil {
		return err
	}
	if round.Number == 0 || round.Outcome != "" {
		return lateVerdict(round.Outcome)
	}
	heard, hear := context.WithCancelCause(ctx)
	defer hear(nil)
	defer l.listen(ctx, hear, script.Attempt).Close()
	// The round may have ended before the subscription began.
	outcome, err := l.outcome(ctx, round.Number)
	if err != nil {
		return err
	}
	if outcome != "" && heard.Err() == nil {
		return lateVerdict(outcome)
	}

	spec := l.spec
	spec.Terms.Detail = round.Number
	err = persist(heard, func() error { return spec.Await(heard) })
	if reason, ok := errors.AsType[script.ReasonError](err); ok {
		if err = verdict(string(reason)); !errors.Is(err, errVanished) {
			return err
		}
		// An announcement may be on its way, and comes before the answer to a new subscription.
		l.listen(heard, hear, script.Patience).Close()
	}
	news := context.Cause(heard)
	if err == nil || !errors.Is(news, errHeardZero) && !errors.Is(news, errHeardSet) {
		return err
	}
	// What Redis has recorded counts for more: Java can count an aborted latch down to zero.
	if outcome, err = l.outcome(ctx, round.Number); err != nil {
		return err
	}
	if err = verdict(outcome); errors.Is(err, errVanished) && errors.Is(news, errHeardZero) {
		return nil
	}
	return err
}

// listen has hear told of announcements, from when Redis confirms the subscription. A wait does
// not depend on that: without it, a count that Java takes to zero reads as removed.
func (l *Latch) listen(ctx context.Context, hear func(error), patience time.Duration) *hub.Listener {
	target, ok := l.spec.Object.LatchChannel(ctx)
	if !ok {
		return nil
	}
	listener, _ := l.spec.Core.Subscribe(ctx, l.spec.Core.Hub(), target, patience, func(ev hub.Event) {
		switch ev.Payload {
		case "0":
			hear(errHeardZero)
		case "1":
			hear(errHeardSet)
		}
	})
	return listener
}

// outcome returns how a round has ended, or "" while it runs.
func (l *Latch) outcome(ctx context.Context, number int64) (outcome string, err error) {
	err = persist(ctx, func() error {
		if err := l.spec.Ready(ctx); err != nil {
			return err
		}
		round, err := l.spec.Object.ReadLatch(ctx, number)
		outcome = round.Outcome
		return err
	})
	return outcome, err
}

// persist rides out an outage, as a call must once Redis has told it to wait.
func persist(ctx context.Context, fn func() error) error {
	for {
		err := fn()
		if !errors.Is(err, ErrUnavailable) || ctx.Err() != nil {
			return err
		}
		if !task.Sleep(ctx, retryPause) {
			return errs.Both(err, errs.Ended(ctx))
		}
	}
}

// verdict turns the end of a round into what its waiters get.
func verdict(outcome string) error {
	if reason, ok := strings.CutPrefix(outcome, "aborted:"); ok {
		return fmt.Errorf("%w: %s", ErrAborted, reason)
	}
	switch outcome {
	case "zero":
		return nil
	case "expired":
		return ErrExpired
	case "deleted":
		return fmt.Errorf("%w: it was deleted", ErrAborted)
	}
	return errVanished
}

// lateVerdict is verdict for a caller who came after the end, and to whom no key is no count.
func lateVerdict(outcome string) error {
	if err := verdict(outcome); !errors.Is(err, errVanished) {
		return err
	}
	return nil
}
