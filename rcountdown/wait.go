package rcountdown

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/listen"
	"github.com/rcoord/rcoord/internal/sender"
	"github.com/rcoord/rcoord/internal/store"
	"github.com/rcoord/rcoord/internal/task"
)

// retryPause separates the attempts of a waiter that is riding out an outage.
const retryPause = 250 * time.Millisecond

// abortedPrefix comes before the reason in the outcome of a round that was aborted.
const abortedPrefix = "aborted:"

var errLost = fmt.Errorf("%w: Redis has lost its count", ErrAborted)

// Wait returns nil once the count has reached zero, even if the latch is set again at once, and
// at once if the latch is unset. It returns [ErrExpired] or [ErrAborted] if the count ends in
// another way, as when Redis has lost a count that this Latch has set or seen running. Only ctx
// limits the wait, and its error then matches [ErrNotAcquired] too.
func (l *Latch) Wait(ctx context.Context) error {
	err := l.spec.Ready(ctx)
	if err == nil {
		err = l.wait(ctx)
	}
	return errs.About("wait for", l.spec.Name, err)
}

func (l *Latch) wait(ctx context.Context) error {
	round, err := l.latest(ctx)
	switch {
	case err != nil:
		return err
	case round.Number == 0:
		return nil
	case !round.Running():
		return lateVerdict(round.Outcome)
	}
	outcome, err := l.awaitEnd(ctx, round.Number)
	if err != nil {
		return err
	}
	l.memory.note(ended(round, outcome))
	return verdict(outcome)
}

// ended returns a round that was running, as it is after the given outcome.
func ended(round store.Round, outcome string) store.Round {
	round.Outcome = outcome
	if !strings.HasPrefix(outcome, abortedPrefix) {
		round.Count = 0
	}
	return round
}

// awaitEnd waits for a round to end, and returns how it did.
//
// Our own scripts record how each round ends. When Java ends one, Redis has only a missing key,
// which we call vanished, and the way to tell zero from deletion is Redisson's announcement.
func (l *Latch) awaitEnd(ctx context.Context, number int64) (string, error) {
	var news announcements
	began := time.Now()
	defer l.listen(ctx, &news, sender.Patience/2).Close()
	spec := l.spec
	spec.Terms.Condition.Round = number
	for told := false; ; told = true {
		// Channels span databases, so an announcement only prompts a look.
		heard, before := news.await(ctx)
		outcome, err := l.outcome(ctx, number)
		if told = told || time.Since(began) > sender.Patience/2; err == nil && outcome == "" {
			news.disregard(before)
			err = persist(heard, func() error { return spec.Await(heard) })
			reason, over := errors.AsType[store.ReasonError](err)
			if outcome, told = string(reason), true; over {
				err = nil
			} else if err != nil && heard.Err() != nil && ctx.Err() == nil {
				continue
			}
		}
		news.stop()
		switch {
		case err != nil:
			return "", err
		case outcome == "":
			return store.RoundZero, nil // Redis has let the waiter go.
		case outcome != store.RoundVanished && outcome != store.RoundLost:
			return outcome, nil
		}
		// An announcement may be on its way, and comes before the answer to a new subscription.
		l.listen(ctx, &announcements{}, sender.Patience).Close()
		first, announced := news.first()
		switch {
		case first == "0":
			return store.RoundZero, nil
		case announced:
			return store.RoundDeleted, nil
		case outcome == store.RoundVanished && !told && l.memory.sharedWithJava:
			return store.RoundZero, nil // Java may have ended the round before the subscription began.
		}
		return store.RoundLost, nil
	}
}

// announcements is what a waiter has heard on Redisson's channel since Redis last showed it the
// round running.
type announcements struct {
	mu       sync.Mutex
	payloads []string
	wake     context.CancelFunc
}

// maxAnnouncements bounds those that are kept while a look is on its way.
const maxAnnouncements = 64

func (a *announcements) hear(ev listen.Event) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if ev.Signal != listen.Message {
		return
	}
	if len(a.payloads) < maxAnnouncements {
		a.payloads = append(a.payloads, ev.Payload)
	}
	if a.wake != nil {
		a.wake()
	}
}

// await returns a ctx that ends with the next announcement, and how many there have been.
func (a *announcements) await(ctx context.Context) (context.Context, int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	ctx, a.wake = context.WithCancel(ctx)
	return ctx, len(a.payloads)
}

func (a *announcements) stop() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.wake()
}

func (a *announcements) disregard(n int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.payloads = a.payloads[n:]
}

func (a *announcements) first() (payload string, ok bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.payloads) == 0 {
		return "", false
	}
	return a.payloads[0], true
}

// listen has news told of announcements, from when Redis confirms the subscription. A wait does
// not depend on that: without it, a count that Java takes to zero reads as removed.
func (l *Latch) listen(ctx context.Context, news *announcements, patience time.Duration) *listen.Listener {
	c := l.spec.Client
	target, ok := l.spec.Object.LatchChannel(c.Mode())
	if !ok {
		return nil
	}
	listener, _ := c.Subscribe(ctx, c.Hub(), target, patience, news.hear)
	return listener
}

// outcome returns how a round has ended, or "" while it runs.
func (l *Latch) outcome(ctx context.Context, number int64) (outcome string, err error) {
	began := time.Now()
	err = persist(ctx, func() error {
		if err := l.spec.Ready(ctx); err != nil {
			return err
		}
		round, err := l.spec.Client.ReadLatch(ctx, l.spec.Object, number)
		outcome = round.Outcome
		return err
	})
	if err != nil && ctx.Err() != nil && time.Since(began) < retryPause {
		err = errs.Both(errs.ErrNotAcquired, errs.Ended(ctx)) // The last that Redis said was to wait.
	}
	return outcome, err
}

// persist rides out an outage, as a call must once Redis has told it to wait.
func persist(ctx context.Context, fn func() error) error {
	for {
		err := fn()
		if !errors.Is(err, ErrUnavailable) || errors.Is(err, errs.ErrDenied) || ctx.Err() != nil {
			return err
		}
		if !task.Sleep(ctx, retryPause) {
			return errs.Both(err, errs.Ended(ctx))
		}
	}
}

// verdict turns the end of a round into what its waiters get.
func verdict(outcome string) error {
	if reason, ok := strings.CutPrefix(outcome, abortedPrefix); ok {
		return fmt.Errorf("%w: %s", ErrAborted, reason)
	}
	switch outcome {
	case store.RoundZero:
		return nil
	case store.RoundExpired:
		return ErrExpired
	case store.RoundDeleted:
		return fmt.Errorf("%w: it was deleted", ErrAborted)
	}
	return errLost
}

// lateVerdict is verdict for a caller who came after the end. To that caller a deleted latch is
// unset. So is one whose key has gone, which only a Latch that is shared with Java reports as vanished.
func lateVerdict(outcome string) error {
	switch outcome {
	case store.RoundVanished, store.RoundDeleted:
		return nil
	}
	return verdict(outcome)
}
