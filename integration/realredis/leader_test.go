package realredis_test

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
	f := newFixture(t)
	name, c := f.Name("e"), f.client(rcoord.WithLabel("a"))
	a, b := rleader.New(c, name), rleader.New(f.client(rcoord.WithLabel("b")), name)
	require.Zero(t, must(b.Leader(f.ctx))(t))
	first := campaign(f.ctx, a)
	term := harness.Await(t, "the first leads", first.terms)
	second := campaign(f.ctx, b)
	f.awaitTickets(name, "lock", 1)
	third := campaign(f.ctx, a)
	f.awaitTickets(name, "lock", 2)
	leader := must(b.Leader(f.ctx))(t)
	require.Equal(t, "a", leader.Label)
	require.Positive(t, must(rlock.New(c, name).Fence(term))(t))

	first.resign <- errWork
	require.Equal(t, errWork, harness.Await(t, "Run returns", first.result))
	harness.Await(t, "the second leads", second.terms)
	require.Empty(t, third.terms)
	second.resign <- nil
	require.NoError(t, harness.Await(t, "Run returns", second.result))
	harness.Await(t, "the third leads", third.terms)
	again := must(b.Leader(f.ctx))(t)
	require.Equal(t, "a", again.Label)
	require.NotEqual(t, leader.ID, again.ID)

	// That the job failed on some other lock is no reason to run it again.
	third.resign <- rlock.ErrLost
	require.Equal(t, rlock.ErrLost, harness.Await(t, "Run returns", third.result))
	require.Zero(t, must(b.Leader(f.ctx))(t))
}

func TestLeaderCampaignsAgainAfterLoss(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	name := f.Name("e")
	c, link := f.proxied()
	only := campaign(f.ctx, rleader.New(c, name, rlock.WithWatchdogTTL(short)))
	term := harness.Await(t, "the first term", only.terms)
	f.Do("DEL", name)
	requireLost(term, t)
	term = harness.Await(t, "the second term", only.terms)

	link.Cut()
	requireLost(term, t)
	harness.Never(t, 3*tick, "Run gives up in an outage", only.result)
	link.Heal()
	harness.AwaitWithin(t, harness.Patience, "the third term", only.terms)
	only.resign <- nil
	require.NoError(t, harness.Await(t, "Run returns", only.result))
}

func TestLeaderCampaignOutlastsTheClientsWait(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	name, c := f.Name("e"), f.client(rcoord.WithWait(0))
	_, h := take(f.ctx, t, rlock.New(c, name).Lock)
	only := campaign(f.ctx, rleader.New(c, name))
	harness.Never(t, 3*tick, "Run gives up", only.result)
	require.NoError(t, h.Unlock(f.ctx))
	harness.Await(t, "it leads", only.terms)
}

func lead(child *harness.Child) error {
	c, err := child.Client()
	if err != nil {
		return err
	}
	return rleader.New(c, child.Args[0], rlock.WithWatchdogTTL(short)).Run(context.Background(), func(context.Context) error {
		child.Say("leading")
		child.Hear()
		return nil
	})
}

func TestLeaderThatDiesIsReplaced(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	worker := f.Worker("lead", f.Name("e"))
	worker.Expect("leading")
	heir := campaign(f.ctx, rleader.New(f.client(), f.Name("e")))
	f.awaitTickets(f.Name("e"), "lock", 1)
	worker.Kill()
	harness.Await(t, "the heir leads", heir.terms)
}

func TestLeaderRunEndsWithCtxOrClose(t *testing.T) {
	t.Parallel()
	for _, want := range []error{context.Canceled, rcoord.ErrClosed} {
		t.Run(want.Error(), func(t *testing.T) {
			t.Parallel()
			f := newFixture(t)
			name, c := f.Name("e"), f.client()
			e := rleader.New(c, name)
			ctx, cancel := context.WithCancel(f.ctx)
			defer cancel()
			leader := campaign(ctx, e)
			harness.Await(t, "the first leads", leader.terms)
			follower := campaign(ctx, e)
			f.awaitTickets(name, "lock", 1)
			news := stream(rleader.New(c, f.Name("vacant")).Watch(ctx))
			require.Zero(t, must(next(t, news))(t))

			map[error]func(){context.Canceled: cancel, rcoord.ErrClosed: func() { require.NoError(t, c.Close()) }}[want]()
			require.ErrorIs(t, harness.Await(t, "the leader's Run returns", leader.result), want)
			require.ErrorIs(t, harness.Await(t, "the follower's Run returns", follower.result), want)
			requireLast(t, news, want)
			f.awaitGone(name)
		})
	}
}

func TestLeaderResignsOnPanic(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	e := rleader.New(f.client(), f.Name("e"))
	require.PanicsWithValue(t, "boom", func() { _ = e.Run(f.ctx, func(context.Context) error { panic("boom") }) })
	require.Empty(t, f.Keys())
}

func TestLeaderWatch(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	name := f.Name("e")
	watcher, link := f.proxied()
	for leader, err := range rleader.New(watcher, name).Watch(f.ctx) {
		require.Zero(t, must(leader, err)(t))
		break
	}
	news := stream(rleader.New(watcher, name).Watch(f.ctx))
	require.Zero(t, must(next(t, news))(t))

	e := rleader.New(f.client(rcoord.WithLabel("a"), rcoord.WithWatchdogTTL(short)), name)
	first := campaign(f.ctx, e)
	leader := must(next(t, news))(t)
	require.Equal(t, "a", leader.Label)
	second := campaign(f.ctx, e)
	f.awaitTickets(name, "lock", 1)
	harness.Never(t, short/2, "a renewal or a new candidate is news", news)
	first.resign <- nil
	successor := must(next(t, news))(t)
	require.Equal(t, "a", successor.Label)
	require.NotEqual(t, leader.ID, successor.ID)

	link.Cut()
	require.ErrorIs(t, harness.AwaitWithin(t, harness.Patience, "the outage is told", news).err, rcoord.ErrUnavailable)
	second.resign <- nil
	require.NoError(t, harness.Await(t, "Run returns", second.result))
	harness.Never(t, 3*tick, "the outage is told twice", news)
	link.Heal()
	require.Zero(t, must(next(t, news))(t))
}

func TestIsLeaderFollowsTheOffice(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	name := f.Name("office")
	first, second := rleader.New(f.client(), name, rlock.WithLabel("first")), rleader.New(f.client(), name)
	require.False(t, first.IsLeader())
	campaign := func(e *rleader.Election) (resign func()) {
		stop := make(chan struct{})
		ended := harness.Go(func() error { return e.Run(f.ctx, func(context.Context) error { <-stop; return nil }) })
		return func() {
			close(stop)
			require.NoError(t, harness.Await(t, "Run returns", ended))
		}
	}
	resignFirst := campaign(first)
	harness.Eventually(t, "the first leads", first.IsLeader)
	resignSecond := campaign(second)
	f.awaitTickets(name, "lock", 1)
	require.False(t, second.IsLeader())
	require.Equal(t, "first", must(second.Leader(f.ctx))(t).Label)

	resignFirst()
	require.False(t, first.IsLeader())
	harness.Eventually(t, "the second leads", second.IsLeader)
	resignSecond()
	require.False(t, second.IsLeader())
}
