package toolkit_test

import (
	"context"
	"iter"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/rleader"
	"github.com/rcoord/rcoord/rlock"
)

// candidate is a call of Run whose function leads until its ctx ends or it is told to resign.
type candidate struct {
	terms  chan context.Context
	resign chan error
	result <-chan error
}

func campaign(ctx context.Context, e *rleader.Election) *candidate {
	c := &candidate{terms: make(chan context.Context, 10), resign: make(chan error, 1)}
	c.result = harness.Go(func() error {
		return e.Run(ctx, func(term context.Context) error {
			c.terms <- term
			select {
			case <-term.Done():
				return context.Cause(term)
			case err := <-c.resign:
				return err
			}
		})
	})
	return c
}

type yielded[T any] struct {
	value T
	err   error
}

// stream runs an iterator in the background. The channel is closed when that stops.
func stream[T any](seq iter.Seq2[T, error]) <-chan yielded[T] {
	items := make(chan yielded[T], 100)
	go func() {
		defer close(items)
		for value, err := range seq {
			items <- yielded[T]{value, err}
		}
	}()
	return items
}

func next[T any](t *testing.T, items <-chan yielded[T]) (T, error) {
	t.Helper()
	item := harness.Await(t, "the iterator yields", items)
	return item.value, item.err
}

// requireLast checks that an iterator yields want, and stops.
func requireLast[T any](t *testing.T, items <-chan yielded[T], want error) {
	t.Helper()
	require.ErrorIs(t, errOf(next(t, items)), want)
	require.Zero(t, harness.Await(t, "the iterator stops", items))
}

func TestLeaderIsOneAtATimeInArrivalOrder(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	name, c := l.Name("e"), l.Client(rcoord.WithLabel("a"))
	a, b := rleader.New(c, name), rleader.New(l.Client(rcoord.WithLabel("b")), name)
	require.Zero(t, must(b.Leader(l.ctx))(t))
	first := campaign(l.ctx, a)
	term := harness.Await(t, "the first leads", first.terms)
	second := campaign(l.ctx, b)
	l.awaitTickets(name, "lock", 1)
	third := campaign(l.ctx, a)
	l.awaitTickets(name, "lock", 2)
	leader := must(b.Leader(l.ctx))(t)
	require.Equal(t, "a", leader.Label)
	require.Positive(t, must(rlock.New(c, name).Fence(term))(t))

	first.resign <- errOwn
	require.Equal(t, errOwn, harness.Await(t, "Run returns", first.result))
	harness.Await(t, "the second leads", second.terms)
	require.Empty(t, third.terms)
	second.resign <- nil
	require.NoError(t, harness.Await(t, "Run returns", second.result))
	harness.Await(t, "the third leads", third.terms)
	again := must(b.Leader(l.ctx))(t)
	require.Equal(t, "a", again.Label)
	require.NotEqual(t, leader.ID, again.ID)

	// That the job failed on some other lock is no reason to run it again.
	third.resign <- rlock.ErrLost
	require.Equal(t, rlock.ErrLost, harness.Await(t, "Run returns", third.result))
	require.Zero(t, must(b.Leader(l.ctx))(t))
}

func TestLeaderCampaignsAgainAfterLoss(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	name := l.Name("e")
	c, link := l.Proxied()
	only := campaign(l.ctx, rleader.New(c, name, rlock.WithWatchdogTTL(shortLease)))
	term := harness.Await(t, "the first term", only.terms)
	l.Do("DEL", name)
	requireLost(term, t)
	term = harness.Await(t, "the second term", only.terms)

	link.Cut()
	requireLost(term, t)
	harness.Never(t, 3*moment, "Run gives up in an outage", only.result)
	link.Heal()
	harness.AwaitWithin(t, harness.Patience, "the third term", only.terms)
	only.resign <- nil
	require.NoError(t, harness.Await(t, "Run returns", only.result))
}

func TestLeaderCampaignOutlastsTheClientsWait(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	name, c := l.Name("e"), l.Client(rcoord.WithWait(0))
	_, h := take(l.ctx, t, rlock.New(c, name).Lock)
	only := campaign(l.ctx, rleader.New(c, name))
	harness.Never(t, 3*moment, "Run gives up", only.result)
	require.NoError(t, h.Unlock(l.ctx))
	harness.Await(t, "it leads", only.terms)
}

func lead(child *harness.Child) error {
	c, err := child.Client()
	if err != nil {
		return err
	}
	return rleader.New(c, child.Args[0], rlock.WithWatchdogTTL(shortLease)).Run(context.Background(), func(context.Context) error {
		child.Say("leading")
		child.Hear()
		return nil
	})
}

func TestLeaderThatDiesIsReplaced(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	worker := l.Worker("lead", l.Name("e"))
	worker.Expect("leading")
	heir := campaign(l.ctx, rleader.New(l.Client(), l.Name("e")))
	l.awaitTickets(l.Name("e"), "lock", 1)
	worker.Kill()
	harness.Await(t, "the heir leads", heir.terms)
}

func TestLeaderRunEndsWithCtxOrClose(t *testing.T) {
	t.Parallel()
	for _, want := range []error{context.Canceled, rcoord.ErrClosed} {
		t.Run(want.Error(), func(t *testing.T) {
			t.Parallel()
			l := newLab(t)
			name, c := l.Name("e"), l.Client()
			e := rleader.New(c, name)
			ctx, cancel := context.WithCancel(l.ctx)
			defer cancel()
			leader := campaign(ctx, e)
			harness.Await(t, "the first leads", leader.terms)
			follower := campaign(ctx, e)
			l.awaitTickets(name, "lock", 1)
			news := stream(rleader.New(c, l.Name("vacant")).Watch(ctx))
			require.Zero(t, must(next(t, news))(t))

			map[error]func(){context.Canceled: cancel, rcoord.ErrClosed: func() { require.NoError(t, c.Close()) }}[want]()
			require.ErrorIs(t, harness.Await(t, "the leader's Run returns", leader.result), want)
			require.ErrorIs(t, harness.Await(t, "the follower's Run returns", follower.result), want)
			requireLast(t, news, want)
			l.awaitGone(name)
		})
	}
}

func TestLeaderResignsOnPanic(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	e := rleader.New(l.Client(), l.Name("e"))
	require.PanicsWithValue(t, "boom", func() { _ = e.Run(l.ctx, func(context.Context) error { panic("boom") }) })
	require.Empty(t, l.Keys())
}

func TestLeaderWatch(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	name := l.Name("e")
	watcher, link := l.Proxied()
	for leader, err := range rleader.New(watcher, name).Watch(l.ctx) {
		require.Zero(t, must(leader, err)(t))
		break
	}
	news := stream(rleader.New(watcher, name).Watch(l.ctx))
	require.Zero(t, must(next(t, news))(t))

	e := rleader.New(l.Client(rcoord.WithLabel("a"), rcoord.WithWatchdogTTL(shortLease)), name)
	first := campaign(l.ctx, e)
	leader := must(next(t, news))(t)
	require.Equal(t, "a", leader.Label)
	second := campaign(l.ctx, e)
	l.awaitTickets(name, "lock", 1)
	harness.Never(t, shortLease/2, "a renewal or a new candidate is news", news)
	first.resign <- nil
	successor := must(next(t, news))(t)
	require.Equal(t, "a", successor.Label)
	require.NotEqual(t, leader.ID, successor.ID)

	link.Cut()
	require.ErrorIs(t, harness.AwaitWithin(t, harness.Patience, "the outage is told", news).err, rcoord.ErrUnavailable)
	second.resign <- nil
	require.NoError(t, harness.Await(t, "Run returns", second.result))
	harness.Never(t, 3*moment, "the outage is told twice", news)
	link.Heal()
	require.Zero(t, must(next(t, news))(t))
}
