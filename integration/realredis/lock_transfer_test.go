package realredis_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/integration/internal/primitives"
	"github.com/rcoord/rcoord/integration/internal/proxy"
	"github.com/rcoord/rcoord/rleader"
	"github.com/rcoord/rcoord/rlock"
)

func resuming(m *rlock.Mutex, token string) acquirer[*rlock.Hold] {
	return func(ctx context.Context) (context.Context, *rlock.Hold, error) { return m.Resume(ctx, token) }
}

// park takes the lock and transfers it.
func (f *fixture) park(m *rlock.Mutex, ttl time.Duration) string {
	f.t.Helper()
	held, h := take(f.ctx, f.t, m.Lock)
	return must(h.Transfer(held, ttl))(f.t)
}

func TestTransferHandsAHoldToAnotherClient(t *testing.T) {
	t.Parallel()
	forEachMutex(t, func(t *testing.T, f *fixture, mutex primitives.NewMutex) {
		name, sender := f.Name("m"), f.client()
		from, to := mutex(sender, name), mutex(f.client(rcoord.WithLabel("job")), name, rlock.WithWatchdogTTL(time.Minute))
		held, h := take(f.ctx, t, from.Lock)
		fence := must(from.Fence(held))(t)
		token := must(h.Transfer(held, time.Hour))(t)
		require.Error(t, held.Err())
		require.ErrorIs(t, h.Unlock(f.ctx), rlock.ErrNotHeld)
		require.ErrorIs(t, errOf(h.Transfer(f.ctx, time.Hour)), rlock.ErrNotHeld)
		requireBusy(t, from.TryDo(context.WithoutCancel(held), nothing))
		require.NoError(t, sender.Close())
		f.requireTTL(name, time.Hour)

		held, h = take(f.ctx, t, resuming(to, token))
		f.requireTTL(name, time.Minute)
		require.Equal(t, "job", must(to.Status(f.ctx))(t).Label)
		require.ErrorIs(t, refusal(to.Resume(f.ctx, token)), rlock.ErrNotHeld)
		require.NoError(t, to.TryDo(held, nothing))
		require.Greater(t, must(to.Fence(held))(t), fence)

		_, h = take(f.ctx, t, resuming(to, must(h.Transfer(held, time.Hour))(t)))
		require.NoError(t, h.Unlock(f.ctx))
		require.False(t, f.exists(name))
	})
}

func resumeToken(child *harness.Child) error {
	c, err := child.Client()
	if err != nil {
		return err
	}
	held, h, err := rlock.New(c, child.Args[0]).Resume(context.Background(), child.Args[1])
	if err != nil {
		return err
	}
	child.Say("held")
	child.Hear()
	return h.Unlock(held)
}

func TestTransferToAnotherProcessKeepsWaitersOut(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	name := f.Name("m")
	m := rlock.New(f.client(), name)
	held, h := take(f.ctx, t, m.Lock)
	waiter := enqueue(f.ctx, f, name, "lock", m.Lock)
	worker := f.Worker("resume", name, must(h.Transfer(held, time.Minute))(t))
	worker.Expect("held")
	require.Empty(t, waiter)
	require.NoError(t, worker.Wait())
	admitted(t, waiter)
}

func TestResumeHasOneWinner(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	name := f.Name("m")
	a, b := rlock.New(f.client(), name), rlock.NewFair(f.client(), name)
	token := f.park(a, time.Minute)
	var rivals []<-chan grant[*rlock.Hold]
	for _, m := range []*rlock.Mutex{a, b, a, b, a, b} {
		rivals = append(rivals, startGrant(f.ctx, resuming(m, token)))
	}
	var winners []*rlock.Hold
	for _, rival := range rivals {
		if g := harness.Await(t, "Resume returns", rival); !errors.Is(g.err, rlock.ErrNotHeld) {
			winners = append(winners, must(g.hold, g.err)(t))
		}
	}
	require.Len(t, winners, 1)
	require.NoError(t, winners[0].Unlock(f.ctx))
}

func TestResumeRefusesWhatIsNotTheToken(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	c := f.client()
	m, other := rlock.New(c, f.Name("m")), rlock.New(c, f.Name("other"))
	take(f.ctx, t, other.Lock)
	token := f.park(m, time.Minute)
	for _, wrong := range []string{"nonsense", token[1:], token + " ", must(other.Status(f.ctx))(t).Holder} {
		require.ErrorIs(t, refusal(m.Resume(f.ctx, wrong)), rlock.ErrNotHeld)
		require.ErrorIs(t, refusal(other.Resume(f.ctx, wrong)), rlock.ErrNotHeld)
	}
	ctx, h, err := other.Resume(f.ctx, token)
	require.ErrorIs(t, err, rlock.ErrNotHeld)
	require.ErrorAs(t, err, new(*rcoord.AcquireError))
	require.Same(t, f.ctx, ctx)
	require.Nil(t, h)

	cancelled, cancel := context.WithCancel(f.ctx)
	cancel()
	require.ErrorIs(t, refusal(m.Resume(cancelled, token)), context.Canceled)
	take(f.ctx, t, resuming(m, token))
}

func TestTransferThatNobodyResumesExpires(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	m := rlock.New(f.client(), f.Name("m"))
	token := f.park(m, 300*time.Millisecond)
	next := admitted(t, startGrant(f.ctx, m.Lock))
	require.ErrorIs(t, refusal(m.Resume(f.ctx, token)), rlock.ErrNotHeld)
	require.NoError(t, next.Unlock(f.ctx))
}

func TestResumedHoldIsRenewed(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	m := rlock.New(f.client(), f.Name("m"), rlock.WithWatchdogTTL(short))
	held, h := take(f.ctx, t, resuming(m, f.park(m, time.Minute)))
	harness.Never(t, short+tick, "the hold ends", held.Done())
	require.NoError(t, h.Unlock(f.ctx))
}

func TestTransferThatIsRefusedLeavesTheHoldAsItWas(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	m := rlock.New(f.client(), f.Name("m"))
	held, outer := take(f.ctx, t, m.Lock)
	_, inner := take(held, t, m.Lock)
	requireInvalid(t, errOf(outer.Transfer(f.ctx, time.Minute)), "re-entered")
	requireInvalid(t, errOf(inner.Transfer(f.ctx, time.Minute)), "re-entered")
	require.NoError(t, inner.Unlock(f.ctx))
	requireInvalid(t, errOf(outer.Transfer(f.ctx, 0)), "ttl")
	cancelled, cancel := context.WithCancel(f.ctx)
	cancel()
	require.ErrorIs(t, errOf(outer.Transfer(cancelled, time.Minute)), context.Canceled)
	require.NoError(t, held.Err())
	require.NoError(t, outer.Unlock(f.ctx))
}

func TestTransferOfALostHoldGivesNoToken(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	m := rlock.New(f.client(), f.Name("m"))
	_, lost := take(f.ctx, t, m.Lock)
	f.Do("DEL", f.Name("m"))
	_, next := take(f.ctx, t, m.Lock)
	token, err := lost.Transfer(f.ctx, time.Minute)
	require.ErrorIs(t, err, rlock.ErrLost)
	require.Empty(t, token)
	require.NoError(t, next.Unlock(f.ctx))
}

func TestTransferAndResumeSurviveLostReplies(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	name := f.Name("m")
	c, link := f.proxied()
	m := rlock.New(c, name)
	held, h := take(f.ctx, t, m.Lock)
	first := link.Once(proxy.DropReply, proxy.Script(), proxy.Touching(name))
	token := must(h.Transfer(held, time.Minute))(t)
	second := link.Once(proxy.DropReply, proxy.Script(), proxy.Touching(token))
	_, h = take(f.ctx, t, resuming(m, token))
	require.Equal(t, 2, first.Hits()+second.Hits())
	require.NoError(t, h.Unlock(f.ctx))
	require.False(t, f.exists(name))
}

// failResume transfers a lock, and has a Resume of it time out while the proxy delays it.
func (f *fixture) failResume(mutex primitives.NewMutex, name string, delay proxy.Action) (token string, kept *proxy.Rule) {
	f.t.Helper()
	c, link := f.proxied()
	m := mutex(c, name)
	held, h := take(f.ctx, f.t, resuming(m, f.park(m, time.Hour))) // The server now has the scripts.
	token = must(h.Transfer(held, time.Hour))(f.t)

	kept = link.Once(delay, proxy.Script(), proxy.Touching(name))
	ctx, cancel := context.WithTimeout(f.ctx, 5*tick)
	defer cancel()
	require.ErrorIs(f.t, refusal(m.Resume(ctx, token)), context.DeadlineExceeded)
	harness.Await(f.t, "the request had left", kept.Hit())
	return token, kept
}

func TestResumeThatTimesOutLeavesTheLockTakenAndTheTokenGood(t *testing.T) {
	type way struct {
		delay  proxy.Action
		length time.Duration
	}
	eachWay(t, map[string]way{
		"late reply": {proxy.HoldReply, tick}, "late request": {proxy.HoldRequest, tick}, "overtaken request": {proxy.HoldRequest, tidying},
	}, func(t *testing.T, f *fixture, mutex primitives.NewMutex, w way) {
		name, other := f.Name("export"), f.client()
		token, kept := f.failResume(mutex, name, w.delay)
		f.requireKept(name, w.length)
		kept.Release()
		if w.delay == proxy.HoldRequest {
			harness.Await(t, "the request runs", kept.Answered())
		}
		f.requireKept(name, tidying)

		_, h := take(f.ctx, t, resuming(mutex(other, name), token))
		require.NoError(t, h.Unlock(f.ctx))
		require.False(t, f.exists(name))
	})
}

func TestResumeThatArrivesLateLeavesTheWinnersHoldAlone(t *testing.T) {
	t.Parallel()
	forEachMutex(t, func(t *testing.T, f *fixture, mutex primitives.NewMutex) {
		name, other := f.Name("export"), f.client()
		token, kept := f.failResume(mutex, name, proxy.HoldRequest)
		_, h := take(f.ctx, t, resuming(mutex(other, name), token))
		kept.Release()
		harness.Await(t, "the request runs", kept.Answered())
		f.requireKept(name, tidying)
		require.ErrorIs(t, refusal(mutex(other, name).Resume(f.ctx, token)), rcoord.ErrNotHeld)
		require.NoError(t, h.Unlock(f.ctx))
	})
}

func TestStatusDoesNotShowATransfersToken(t *testing.T) {
	t.Parallel()
	forEachMutex(t, func(t *testing.T, f *fixture, mutex primitives.NewMutex) {
		c, name := f.client(), f.Name("export")
		m := mutex(c, name)
		token := f.park(m, time.Minute)
		status := must(m.Status(f.ctx))(t)
		require.True(t, status.Locked)
		require.NotContains(t, fmt.Sprint(status), token)
		require.NotContains(t, fmt.Sprint(must(rlock.NewRW(c, name).Status(f.ctx))(t)), token)
		require.NotContains(t, fmt.Sprint(must(rleader.New(c, name).Leader(f.ctx))(t)), token)
	})
}
