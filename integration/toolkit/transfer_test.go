package toolkit_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/integration/internal/proxy"
	"github.com/rcoord/rcoord/rlock"
)

func resuming(m *rlock.Mutex, token string) acquirer[*rlock.Hold] {
	return func(ctx context.Context) (context.Context, *rlock.Hold, error) { return m.Resume(ctx, token) }
}

// park takes the lock and transfers it.
func (l *lab) park(m *rlock.Mutex, ttl time.Duration) string {
	l.t.Helper()
	held, h := take(l.ctx, l.t, m.Lock)
	return must(h.Transfer(held, ttl))(l.t)
}

func TestTransferHandsAHoldToAnotherClient(t *testing.T) {
	t.Parallel()
	forEachMutex(t, func(t *testing.T, l *lab, mutex newMutex) {
		name, sender := l.Name("m"), l.Client()
		from, to := mutex(sender, name), mutex(l.Client(rcoord.WithLabel("job")), name, rlock.WithWatchdogTTL(time.Minute))
		held, h := take(l.ctx, t, from.Lock)
		fence := must(from.Fence(held))(t)
		token := must(h.Transfer(held, time.Hour))(t)
		require.Error(t, held.Err())
		require.ErrorIs(t, h.Unlock(l.ctx), rlock.ErrNotHeld)
		require.ErrorIs(t, errOf(h.Transfer(l.ctx, time.Hour)), rlock.ErrNotHeld)
		requireBusy(t, from.TryDo(context.WithoutCancel(held), nothing))
		require.NoError(t, sender.Close())
		l.requireTTL(name, time.Hour)

		held, h = take(l.ctx, t, resuming(to, token))
		l.requireTTL(name, time.Minute)
		require.Equal(t, "job", must(to.Status(l.ctx))(t).Label)
		require.ErrorIs(t, refusal(to.Resume(l.ctx, token)), rlock.ErrNotHeld)
		require.NoError(t, to.TryDo(held, nothing))
		require.Greater(t, must(to.Fence(held))(t), fence)

		_, h = take(l.ctx, t, resuming(to, must(h.Transfer(held, time.Hour))(t)))
		require.NoError(t, h.Unlock(l.ctx))
		require.False(t, l.exists(name))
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
	l := newLab(t)
	name := l.Name("m")
	m := rlock.New(l.Client(), name)
	held, h := take(l.ctx, t, m.Lock)
	waiter := enqueue(l.ctx, l, name, "lock", m.Lock)
	worker := l.Worker("resume", name, must(h.Transfer(held, time.Minute))(t))
	worker.Expect("held")
	require.Empty(t, waiter)
	require.NoError(t, worker.Wait())
	admitted(t, waiter)
}

func TestResumeHasOneWinner(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	name := l.Name("m")
	a, b := rlock.New(l.Client(), name), rlock.NewFair(l.Client(), name)
	token := l.park(a, time.Minute)
	var rivals []<-chan grant[*rlock.Hold]
	for _, m := range []*rlock.Mutex{a, b, a, b, a, b} {
		rivals = append(rivals, start(l.ctx, resuming(m, token)))
	}
	var winners []*rlock.Hold
	for _, rival := range rivals {
		if g := harness.Await(t, "Resume returns", rival); !errors.Is(g.err, rlock.ErrNotHeld) {
			winners = append(winners, must(g.hold, g.err)(t))
		}
	}
	require.Len(t, winners, 1)
	require.NoError(t, winners[0].Unlock(l.ctx))
}

func TestResumeRefusesWhatIsNotTheToken(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	c := l.Client()
	m, other := rlock.New(c, l.Name("m")), rlock.New(c, l.Name("other"))
	take(l.ctx, t, other.Lock)
	token := l.park(m, time.Minute)
	for _, wrong := range []string{"nonsense", token[1:], token + " ", must(other.Status(l.ctx))(t).Holder} {
		require.ErrorIs(t, refusal(m.Resume(l.ctx, wrong)), rlock.ErrNotHeld)
		require.ErrorIs(t, refusal(other.Resume(l.ctx, wrong)), rlock.ErrNotHeld)
	}
	ctx, h, err := other.Resume(l.ctx, token)
	require.ErrorIs(t, err, rlock.ErrNotHeld)
	require.ErrorAs(t, err, new(*rcoord.AcquireError))
	require.Same(t, l.ctx, ctx)
	require.Nil(t, h)

	cancelled, cancel := context.WithCancel(l.ctx)
	cancel()
	require.ErrorIs(t, refusal(m.Resume(cancelled, token)), context.Canceled)
	take(l.ctx, t, resuming(m, token))
}

func TestTransferThatNobodyResumesExpires(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	m := rlock.New(l.Client(), l.Name("m"))
	token := l.park(m, 300*time.Millisecond)
	next := admitted(t, start(l.ctx, m.Lock))
	require.ErrorIs(t, refusal(m.Resume(l.ctx, token)), rlock.ErrNotHeld)
	require.NoError(t, next.Unlock(l.ctx))
}

func TestResumedHoldIsRenewed(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	m := rlock.New(l.Client(), l.Name("m"), rlock.WithWatchdogTTL(shortLease))
	held, h := take(l.ctx, t, resuming(m, l.park(m, time.Minute)))
	harness.Never(t, shortLease+moment, "the hold ends", held.Done())
	require.NoError(t, h.Unlock(l.ctx))
}

func TestTransferThatIsRefusedLeavesTheHoldAsItWas(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	m := rlock.New(l.Client(), l.Name("m"))
	held, outer := take(l.ctx, t, m.Lock)
	_, inner := take(held, t, m.Lock)
	requireInvalid(t, errOf(outer.Transfer(l.ctx, time.Minute)), "re-entered")
	requireInvalid(t, errOf(inner.Transfer(l.ctx, time.Minute)), "re-entered")
	require.NoError(t, inner.Unlock(l.ctx))
	requireInvalid(t, errOf(outer.Transfer(l.ctx, 0)), "ttl")
	cancelled, cancel := context.WithCancel(l.ctx)
	cancel()
	require.ErrorIs(t, errOf(outer.Transfer(cancelled, time.Minute)), context.Canceled)
	require.NoError(t, held.Err())
	require.NoError(t, outer.Unlock(l.ctx))
}

func TestTransferOfALostHoldGivesNoToken(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	m := rlock.New(l.Client(), l.Name("m"))
	_, lost := take(l.ctx, t, m.Lock)
	l.Do("DEL", l.Name("m"))
	_, next := take(l.ctx, t, m.Lock)
	token, err := lost.Transfer(l.ctx, time.Minute)
	require.ErrorIs(t, err, rlock.ErrLost)
	require.Empty(t, token)
	require.NoError(t, next.Unlock(l.ctx))
}

func TestTransferAndResumeSurviveLostReplies(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	name := l.Name("m")
	c, link := l.Proxied()
	m := rlock.New(c, name)
	held, h := take(l.ctx, t, m.Lock)
	first := link.Once(proxy.DropReply, proxy.Script(), proxy.Touching(name))
	token := must(h.Transfer(held, time.Minute))(t)
	second := link.Once(proxy.DropReply, proxy.Script(), proxy.Touching(token))
	_, h = take(l.ctx, t, resuming(m, token))
	require.Equal(t, 2, first.Hits()+second.Hits())
	require.NoError(t, h.Unlock(l.ctx))
	require.False(t, l.exists(name))
}
