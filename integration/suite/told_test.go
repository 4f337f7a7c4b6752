package suite

import (
	"context"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/integration/internal/proxy"
)

// watched takes a hold that no renewal will ever check, and returns once its client tracks the key.
func (s *scene) watched(c *rcoord.Client, link *proxy.Proxy) hold {
	s.t.Helper()
	if !s.Tracking() {
		s.t.Skip("SKIPPED: this flavour has no invalidations")
	}
	h := s.lock(s.gate(c, fixed(time.Hour)))
	harness.Eventually(s.t, "the key is tracked", func() bool {
		return link.Count(proxy.Touching(s.name), proxy.Not(proxy.Script())) > 0
	})
	harness.Never(s.t, moment, "the hold is lost", h.Done())
	return h
}

func TestFixedHoldHearsOfItsRemovalThoughItsLooksFail(t *testing.T) {
	t.Parallel()
	each(t, leased, func(t *testing.T, s *scene) {
		a, link := s.proxied()
		h := s.watched(a, link)
		dropped := link.Always(proxy.DropRequest, s.scripts())
		s.remove()
		harness.Await(t, "the holder looks", dropped.Hit())
		harness.Never(t, harness.Promptly, "the hold is lost without an answer", h.Done()) // Longer than any one call tries.
		dropped.Release()
		s.awaitLoss(h)
	})
}

func TestFixedHoldHearsOfARestartThatLostIt(t *testing.T) {
	t.Parallel()
	s := newScene(t, harness.Private(t, harness.Spec{}), mutex)
	a, link := s.proxied()
	var holds []hold
	for _, p := range leased {
		holds = append(holds, s.on(p, "{s}"+p.name).watched(a, link))
	}
	// The server answers a moment before its scripts do.
	dropped := link.Always(proxy.DropRequest, proxy.Script())
	require.NoError(t, s.Restart(s.Name("{s}")))
	harness.AwaitWithin(t, harness.Patience, "the holder looks", dropped.Hit())
	time.Sleep(moment)
	dropped.Release()
	for _, h := range holds {
		s.awaitLoss(h)
	}
}

func TestNewCallFailsInAnOutageThoughAnotherGoroutineWaits(t *testing.T) {
	t.Parallel()
	each(t, waiting, func(t *testing.T, s *scene) {
		reopen := s.shut(s.client())
		b, link := s.proxied()
		parked := s.pass(s.ctx, b)
		s.awaitParked(link)
		link.Cut()
		err := harness.AwaitWithin(t, 2*harness.Promptly, "the new call fails", s.pass(s.ctx, b))
		require.ErrorIs(t, err, rcoord.ErrUnavailable)
		require.NotErrorIs(t, err, rcoord.ErrNotAcquired)
		require.Empty(t, parked, "the one that Redis told to wait goes on waiting")

		link.Heal()
		reopen()
		s.passed(parked)
	})
}

func TestSecondExtendHeedsItsContext(t *testing.T) {
	t.Parallel()
	each(t, leased, func(t *testing.T, s *scene) {
		a, link := s.proxied()
		h := s.lock(s.gate(a, fixed(long)))
		kept := link.Always(proxy.HoldReply, s.scripts())
		first := harness.Go(func() error { return h.Extend(s.ctx, time.Hour) })
		harness.Await(t, "the first has run", kept.Hit())

		ctx := timeout(t, moment)
		err := harness.AwaitWithin(t, moment+slack, "the second returns", harness.Go(func() error { return h.Extend(ctx, time.Hour) }))
		require.ErrorIs(t, err, context.DeadlineExceeded)
		kept.Release()
		require.NoError(t, harness.Await(t, "the first returns", first))
		s.unlock(h)
	})
}

func TestReentryThatGivesUpLetsThoseBehindItGoOn(t *testing.T) {
	t.Parallel()
	each(t, table{mutex, fair, writer}, func(t *testing.T, s *scene) {
		a := s.client()
		write, read := s.gate(a), reader.open(a, s.name)
		outer := s.lock(write)
		line := func(ctx context.Context, g gate) <-chan attempt {
			pending := start(ctx, g)
			harness.Never(t, moment, "a sibling is let in", pending)
			return pending
		}
		ctx, giveUp := context.WithCancel(outer.ctx)
		defer giveUp()
		inner := s.in(start(outer.ctx, write))
		first, quitter, last := line(outer.ctx, read), line(ctx, write), line(outer.ctx, read)
		s.unlock(inner.hold)
		reading := s.in(first)

		giveUp()
		require.ErrorIs(t, harness.Await(t, "the writer gives up", quitter).err, context.Canceled)
		s.unlock(s.in(last).hold)
		s.unlock(reading.hold)
		s.unlock(outer)
		require.False(t, s.taken())
	})
}

func TestWaitThatRunsOutDuringAYieldGetsTheFreeLock(t *testing.T) {
	t.Parallel()
	each(t, locks, func(_ *testing.T, s *scene) {
		a, marks := s.client(), s.sibling(s.name, "marks")
		// A yield to foreign waiters lasts a moment. This one outlasts the waits.
		end := strconv.FormatInt(time.Now().Add(long).UnixMilli(), 10)
		s.Do("ZADD", marks, end, "gap", end, "setnx-gap")
		s.Do("PEXPIREAT", marks, end)
		for _, d := range []time.Duration{time.Nanosecond, moment} {
			s.unlock(s.lock(s.gate(a, wait(d))))
		}
		s.awaitFree()
	})
}

// transcript is a log that can be read while it is written.
type transcript struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *transcript) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(line)
}

func (l *transcript) has(text string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Contains(l.text.String(), text)
}

func TestObserversPanicIsRecoveredAndLogged(t *testing.T) {
	t.Parallel()
	each(t, leased.and(counter), func(t *testing.T, s *scene) {
		var log transcript
		link := s.Proxy()
		a := s.ClientOn(s.NewRedis(harness.Through(link)), rcoord.WithLogger(slog.New(slog.NewTextHandler(&log, nil))),
			rcoord.WithObserver(func(_ context.Context, e rcoord.Event) { panic("bug at " + string(e.Type)) }))
		s.warm(s.client())
		require.NotPanics(t, func() { require.NoError(t, s.p.pass(s.ctx, a, s.name, nothing)) })
		require.True(t, log.has("bug at "+string(rcoord.EventAcquire)))
		s.awaitFree()
		s.passed(s.transact(s.ctx, a))
		if s.p == counter {
			require.EqualValues(t, 1, s.Int("GET", s.name))
			return
		}

		// The watchdog's events have no caller to panic in.
		h := s.lock(s.gate(a, watchdog(short)))
		link.Cut()
		s.awaitLoss(h)
		link.Heal()
		require.ErrorIs(t, h.unlock(s.ctx), rcoord.ErrLost) // A member of All may have outlasted the cut.
		s.passed(s.pass(s.ctx, a))
	})
}
