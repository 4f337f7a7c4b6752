package suite

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/integration/internal/proxy"
	"github.com/rcoord/rcoord/pubsub"
	"github.com/rcoord/rcoord/rleader"
	"github.com/rcoord/rcoord/rwatch"
)

// requireNone fails the test if err matches any of unwanted.
func requireNone(t *testing.T, err error, unwanted ...error) {
	t.Helper()
	for _, sentinel := range unwanted {
		require.NotErrorIs(t, err, sentinel)
	}
}

func TestExecWhoseHoldEndsInFlightHasAnUnknownOutcome(t *testing.T) {
	t.Parallel()
	for _, end := range []string{"lost", "unlocked"} {
		t.Run(end, func(t *testing.T) {
			t.Parallel()
			each(t, guarded, func(t *testing.T, s *scene) {
				a, link := s.proxied()
				g, data := s.gate(a, watchdog(short)), s.beside()
				h := s.lock(g)
				exec := func() error {
					_, err := g.Exec(h.ctx, incr(a, data))
					return err
				}
				require.NoError(t, exec()) // The server now has the script.
				kept := link.Always(proxy.HoldReply, s.scripts())
				pending := harness.Go(exec)
				harness.Eventually(t, "the write has run", func() bool { return s.Int("GET", data) == 2 })
				if end == "unlocked" {
					unlocked := harness.Go(func() error { return h.unlock(s.ctx) })
					defer func() { _ = harness.Await(t, "Unlock returns", unlocked) }()
				}
				defer kept.Release()

				err := harness.Await(t, "Exec returns", pending)
				require.ErrorIs(t, err, rcoord.ErrUnknownOutcome)
				require.ErrorIs(t, err, context.Canceled)
				requireNone(t, err, rcoord.ErrLost, rcoord.ErrNotHeld)
			})
		})
	}
}

// doAfterLoss returns the error of a Do whose lock goes to another, unheard, during the work.
// meddle is called before the release.
func (s *scene) doAfterLoss(meddle func(link *proxy.Proxy, release proxy.Match)) (releases int, err error) {
	s.t.Helper()
	a, link := s.proxied()
	b := s.client()
	release := func(c proxy.Command) bool { return proxy.Script("release")(c) && slices.Contains(c.Args, s.name) }
	var next hold
	err = s.gate(a).do(s.ctx, func(held context.Context) error {
		link.Always(proxy.DropRequest, proxy.Script("renew"))
		s.Do("DEL", s.name)
		rival := s.p.rival()
		if rival == multi {
			rival = mutex // The other member is still a's.
		}
		next = s.lock(rival.open(b, s.name))
		require.NoError(s.t, held.Err())
		meddle(link, release)
		return nil
	})
	s.unlock(next)
	return link.Count(release), err
}

func TestResentReleaseThatFindsNoHoldHasAnUnknownOutcome(t *testing.T) {
	t.Parallel()
	for name, action := range map[string]proxy.Action{"request": proxy.DropRequest, "reply": proxy.DropReply} {
		t.Run(name+" is dropped", func(t *testing.T) {
			t.Parallel()
			each(t, leased, func(t *testing.T, s *scene) {
				releases, err := s.doAfterLoss(func(link *proxy.Proxy, release proxy.Match) { link.Once(action, release) })
				require.Greater(t, releases, 1)
				require.ErrorIs(t, err, rcoord.ErrUnknownOutcome)
				require.NotErrorIs(t, err, rcoord.ErrLost)
			})
		})
	}
}

func TestSlowReleaseThatFindsNoHoldReportsTheLoss(t *testing.T) {
	t.Parallel()
	for _, delay := range []time.Duration{300 * time.Millisecond, 1200 * time.Millisecond} {
		t.Run(delay.String(), func(t *testing.T) {
			t.Parallel()
			each(t, leased, func(t *testing.T, s *scene) {
				releases, err := s.doAfterLoss(func(link *proxy.Proxy, release proxy.Match) {
					time.AfterFunc(delay, link.Always(proxy.HoldReply, release).Release)
				})
				if releases > 1 && errors.Is(err, rcoord.ErrUnknownOutcome) {
					return // The silence made it send a copy, which may have run first.
				}
				requireOnly(t, err, rcoord.ErrLost)
			})
		})
	}
}

func TestLeaseNoLongerThanTheRoundTripIsAnOutage(t *testing.T) {
	t.Parallel()
	const lease = 100 * time.Millisecond
	each(t, leased, func(t *testing.T, s *scene) {
		a, link := s.proxied()
		s.warm(a)
		link.SetLatency(lease * 6 / 10)
		for name, acquire := range map[string]func(context.Context) (hold, error){
			"TryLock":      s.gate(a, watchdog(lease)).tryLock,
			"WithWait":     s.gate(a, watchdog(lease), wait(time.Second)).lock,
			"Lock":         s.gate(a, watchdog(lease)).lock,
			"WithFixedTTL": s.gate(a, fixed(lease)).lock,
		} {
			got := harness.AwaitWithin(t, harness.Patience/2, name+" gives up", start(s.ctx, gate{lock: acquire}))
			requireOnly(t, got.err, rcoord.ErrUnavailable)
			s.awaitFree()
		}
	})
}

type doer = func(context.Context, func(context.Context) error) error

// requireRan fails the test unless do passes on its function's errors, and not as its own failure to acquire.
func (s *scene) requireRan(do doer) {
	s.t.Helper()
	inner := s.on(mutex, "inner")
	reopen := inner.shut(s.client())
	defer reopen()
	busy := inner.gate(s.client()).tryDo(s.ctx, nothing)
	require.ErrorAs(s.t, busy, new(*rcoord.AcquireError))

	own := &fs.PathError{Op: "open", Path: "report", Err: errWork}
	for _, failure := range []error{busy, fmt.Errorf("step 2: %w", busy), errors.Join(own, busy)} {
		err := do(s.ctx, func(context.Context) error { return failure })
		require.NotErrorAs(s.t, err, new(*rcoord.AcquireError), "the function ran")
		require.ErrorIs(s.t, err, failure)
		require.ErrorIs(s.t, err, busy)
		require.ErrorIs(s.t, err, rcoord.ErrNotAcquired)
		require.ErrorContains(s.t, err, failure.Error())
		require.Equal(s.t, errors.Is(failure, own), errors.As(err, new(*fs.PathError)), "the function's own types still match")
	}
}

func TestInnerAcquireErrorDoesNotPassForTheOuterOne(t *testing.T) {
	t.Parallel()
	each(t, leased, func(_ *testing.T, s *scene) {
		g := s.gate(s.client())
		s.requireRan(g.do)
		s.requireRan(g.tryDo)
	})
	t.Run("leader", func(t *testing.T) {
		s := newScene(t, harness.New(t), fair)
		s.requireRan(rleader.New(s.client(), s.name).Run)
	})
}

func TestAcquireErrorTellsARefusalFromAFailedRelease(t *testing.T) {
	t.Parallel()
	each(t, leased, func(t *testing.T, s *scene) {
		a, link := s.proxied()
		reopen := s.shut(s.client())
		err := s.gate(a).tryDo(s.ctx, func(context.Context) error { return errWork })
		require.ErrorAs(t, err, new(*rcoord.AcquireError))
		require.NotErrorIs(t, err, errWork)
		reopen()

		err = s.gate(a).do(s.ctx, func(context.Context) error {
			link.Cut()
			return nil
		})
		require.ErrorIs(t, err, rcoord.ErrUnavailable)
		require.NotErrorAs(t, err, new(*rcoord.AcquireError))
	})
}

func TestUsersErrorIsNotTakenForOneOfRedis(t *testing.T) {
	t.Parallel()
	for _, text := range []string{
		"TASK not found", "REMOVED by its owner", "ROOM is full", "DOWNLOADING still", "NOTBUSY now", "ERR the item was MOVED away",
		"ERR this page is READONLY today", "ERR please TRYAGAIN later",
	} {
		t.Run(text, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, harness.New(t), mutex)
			runs := 0
			_, err := rwatch.Do(timeout(t, harness.Promptly), s.client(), []string{s.name}, func(ctx context.Context, tx *rwatch.Tx) error {
				runs++
				return tx.Read(ctx, tx.B().Eval().Script("return redis.error_reply(ARGV[1])").Numkeys(1).Key(s.name).Arg(text).Build()).Error()
			})
			require.Equal(t, 1, runs)
			require.ErrorContains(t, err, text[len("ERR "):])
			requireOnly(t, err)
		})
	}
}

func TestWriteThatIsAnsweredWithAnUnknownErrorTakesEffectOnceOrSaysSo(t *testing.T) {
	t.Parallel()
	eachWrite(t, func(t *testing.T, link *proxy.Proxy, about proxy.Match, call func() error, check func()) {
		failed := link.Once(proxy.FailReply, about)
		err := call()
		require.Equal(t, 1, failed.Hits())
		if err == nil {
			check()
			return
		}
		require.ErrorIs(t, err, rcoord.ErrUnknownOutcome)
	})
}

func TestWriteThatIsAlwaysAnsweredWithAnUnknownErrorHasAnUnknownOutcome(t *testing.T) {
	t.Parallel()
	eachWrite(t, func(t *testing.T, link *proxy.Proxy, about proxy.Match, call func() error, _ func()) {
		link.Always(proxy.FailReply, about)
		require.ErrorIs(t, harness.AwaitWithin(t, harness.Patience, "the call returns", harness.Go(call)), rcoord.ErrUnknownOutcome)
	})
}

func TestAcquireThatIsAnsweredWithAnUnknownErrorLeavesNothing(t *testing.T) {
	t.Parallel()
	each(t, leased, func(t *testing.T, s *scene) {
		a, link := s.proxied()
		failed := link.Once(proxy.FailReply, s.scripts())
		if h, err := s.gate(a).lock(s.ctx); err == nil {
			s.unlock(h)
		} else if !errors.Is(err, rcoord.ErrUnknownOutcome) {
			require.ErrorIs(t, err, rcoord.ErrUnavailable)
		}
		require.Equal(t, 1, failed.Hits())
		s.awaitFree()
	})
}

func TestRenewalThatIsAnsweredWithAnUnknownErrorIsRetried(t *testing.T) {
	t.Parallel()
	each(t, leased, func(t *testing.T, s *scene) {
		a, link := s.proxied()
		failed := link.Once(proxy.FailReply, s.scripts(), proxy.Script("renew"))
		h := s.lock(s.gate(a, watchdog(short)))
		harness.Never(t, 2*short, "the hold is lost", h.Done())
		require.Equal(t, 1, failed.Hits())
		s.unlock(h)
	})
}

func TestCommitThatIsAnsweredWithAnUnknownErrorHasAnUnknownOutcome(t *testing.T) {
	t.Parallel()
	s := newScene(t, harness.New(t), mutex)
	a, link := s.proxied()
	data := s.beside()
	link.Once(proxy.FailReply, proxy.Named("EXEC"))
	_, err := rwatch.Do(s.ctx, a, []string{data}, func(_ context.Context, tx *rwatch.Tx) error {
		tx.Queue(tx.B().Incr().Key(data).Build())
		return nil
	})
	require.ErrorIs(t, err, rcoord.ErrUnknownOutcome)
	require.EqualValues(t, 1, s.Int("GET", data))
}

func TestPublishThatIsAnsweredWithAnUnknownErrorHasAnUnknownOutcome(t *testing.T) {
	t.Parallel()
	s := newScene(t, harness.New(t), mutex)
	a, link := s.proxied()
	link.Once(proxy.FailReply, proxy.Named("PUBLISH"))
	_, err := pubsub.New(a, s.name).Publish(s.ctx, "once")
	require.ErrorIs(t, err, rcoord.ErrUnknownOutcome)
	require.Equal(t, 1, link.Count(proxy.Named("PUBLISH")))
}
