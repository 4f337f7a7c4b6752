package realredis_test

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/integration/internal/proxy"
	"github.com/rcoord/rcoord/rcountdown"
)

// armed returns a latch, on a client of its own, whose count has been set.
func (f *fixture) armed(name string, n int64, opts ...rcountdown.Option) *rcountdown.Latch {
	f.t.Helper()
	latch := rcountdown.New(f.client(), name, opts...)
	require.True(f.t, must(latch.TrySetCount(f.ctx, n))(f.t))
	return latch
}

// waitOn starts c's only Wait on a latch, and returns once Redis knows of it.
func (f *fixture) waitOn(c *rcoord.Client, name string) <-chan error {
	f.t.Helper()
	ahead := f.ticketsOf(name, "latch")
	pending := harness.Go(func() error { return rcountdown.New(c, name).Wait(f.ctx) })
	f.awaitTickets(name, "latch", ahead+1)
	return pending
}

func TestLatchThatWasNeverSetIsOpen(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	latch := rcountdown.New(f.client(), f.Name("l"))
	require.ErrorIs(t, latch.CountDown(f.ctx), rcountdown.ErrNotSet)
	require.ErrorIs(t, latch.Done(f.ctx, "early"), rcountdown.ErrNotSet)
	require.ErrorIs(t, latch.Abort(f.ctx, "nothing runs"), rcountdown.ErrNotSet)
	require.NoError(t, latch.Wait(f.ctx))
	require.Zero(t, must(latch.Count(f.ctx))(t))
	require.False(t, must(latch.Delete(f.ctx))(t))
	require.False(t, f.exists(f.Name("l")))
}

// The second copy must not pass for that of a participant who has been counted.
func TestEarlyDoneIsRefusedThoughTheLatchIsSetBeforeItIsSentAgain(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	name := f.Lasting("l")
	c, link := f.proxied()
	first := link.Once(proxy.HoldReply, proxy.Script("latch"))
	early := harness.Go(func() error { return rcountdown.New(c, name).Done(f.ctx, "early") })
	harness.Await(t, "the first copy has run", first.Hit())
	latch := f.armed(name, 2)
	require.ErrorIs(t, harness.Await(t, "the second copy is answered", early), rcountdown.ErrNotSet)
	first.Release()
	require.EqualValues(t, 2, must(latch.Count(f.ctx))(t))
}

func TestLatchReleasesEveryWaiterAtZero(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	name := f.Name("l")
	latch := f.armed(name, 2)
	require.False(t, must(latch.TrySetCount(f.ctx, 7))(t))
	results := make(chan error, 40)
	for range 2 {
		c := f.client(rcoord.WithWait(0)) // Only ctx limits a latch's wait.
		for range cap(results) / 2 {
			go func() { results <- rcountdown.New(c, name).Wait(f.ctx) }()
		}
	}
	f.awaitTickets(name, "latch", 2)

	require.NoError(t, latch.CountDown(f.ctx))
	require.EqualValues(t, 1, must(latch.Count(f.ctx))(t))
	harness.Never(t, moment, "a waiter returns at one", results)
	require.NoError(t, latch.CountDown(f.ctx))
	for range cap(results) {
		require.NoError(t, harness.Await(t, "a waiter returns", results))
	}
	require.NoError(t, latch.CountDown(f.ctx))
	require.Zero(t, must(latch.Count(f.ctx))(t))
	require.NoError(t, latch.Wait(f.ctx))
}

func TestLatchCountsAParticipantOnceInEachRound(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	name := f.Name("l")
	latch, other := f.armed(name, 11), rcountdown.New(f.client(), name)
	var deliveries errgroup.Group
	for i := range 30 {
		deliveries.Go(func() error {
			return []*rcountdown.Latch{latch, other}[i/20].Done(f.ctx, "job \x00\xff"+strconv.Itoa(i%10))
		})
	}
	require.NoError(t, deliveries.Wait())
	require.EqualValues(t, 1, must(latch.Count(f.ctx))(t))
	require.NoError(t, latch.Done(f.ctx, "last"))

	require.True(t, must(latch.TrySetCount(f.ctx, 1))(t))
	require.NoError(t, latch.Done(f.ctx, "last"))
	require.Zero(t, must(latch.Count(f.ctx))(t))
}

// The waiter is cut off while its round ends and the next begins, and still learns how its own ended.
func TestLatchWaiterGetsTheEndOfItsOwnRound(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		name string
		end  func(*rcountdown.Latch, context.Context) error
		want error
	}{
		{"zero", (*rcountdown.Latch).CountDown, nil},
		{"abort", func(latch *rcountdown.Latch, ctx context.Context) error { return latch.Abort(ctx, "why") }, rcountdown.ErrAborted},
		{"delete", func(latch *rcountdown.Latch, ctx context.Context) error { return errOf(latch.Delete(ctx)) }, rcountdown.ErrAborted},
	} {
		t.Run(tc.name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t)
			name := f.Lasting("l")
			latch := f.armed(name, 1)
			c, link := f.proxied()
			connected, cutOff := f.waitOn(f.client(), name), f.waitOn(c, name)
			link.Cut()
			require.NoError(t, tc.end(latch, f.ctx))
			require.True(t, must(latch.TrySetCount(f.ctx, 1))(t))
			require.NoError(t, latch.CountDown(f.ctx))
			require.True(t, must(latch.TrySetCount(f.ctx, 1))(t))
			link.Heal()
			require.ErrorIs(t, harness.Await(t, "the connected waiter returns", connected), tc.want)
			require.ErrorIs(t, harness.Await(t, "the other returns", cutOff), tc.want)
		})
	}
}

func TestLatchAbort(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	name, c := f.Name("l"), f.client()
	latch := f.armed(name, 3)
	require.NoError(t, latch.CountDown(f.ctx))
	waiter := f.waitOn(c, name)

	// Words that mean something in a reply from Redis or from a script mean nothing here.
	const reason = "INVALID OOM LOADING zero: 100% \r\n\x00\xff"
	require.NoError(t, latch.Abort(f.ctx, reason))
	require.NoError(t, latch.Abort(f.ctx, "the first reason stands"))
	require.NoError(t, latch.CountDown(f.ctx))
	require.NoError(t, latch.Done(f.ctx, "straggler"))
	for _, err := range []error{harness.Await(t, "the waiter fails", waiter), latch.Wait(f.ctx)} {
		require.ErrorIs(t, err, rcountdown.ErrAborted)
		require.ErrorContains(t, err, reason)
	}
	require.EqualValues(t, 2, must(latch.Count(f.ctx))(t))

	require.True(t, must(latch.TrySetCount(f.ctx, 1))(t))
	require.EqualValues(t, -1, f.Int("PTTL", name), "the new count does not inherit the aborted one's TTL")
	require.NoError(t, latch.Abort(f.ctx, ""))
	require.ErrorIs(t, latch.Wait(f.ctx), rcountdown.ErrAborted)
	require.True(t, must(latch.Delete(f.ctx))(t))
	require.NoError(t, latch.Wait(f.ctx))
}

func TestLatchWhoseKeyIsRemovedFailsItsWaiters(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	name := f.Name("l")
	latch := f.armed(name, 1)
	waiter := f.waitOn(f.client(), name)
	f.Do("DEL", name)
	require.ErrorIs(t, latch.CountDown(f.ctx), rcountdown.ErrAborted)
	require.ErrorIs(t, harness.Await(t, "the waiter fails", waiter), rcountdown.ErrAborted)
}

func TestLatchThatRedisHasLostFailsItsWaiters(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	name := f.Name("l")
	f.armed(name, 1)
	waiter := f.waitOn(f.client(), name)
	all := f.Keys()
	f.Do("DEL", all...)
	require.ErrorIs(t, harness.Await(t, "the waiter fails", waiter), rcountdown.ErrAborted)
}

func TestLatchExpiry(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	name := f.Name("l")
	latch := rcountdown.New(f.client(), name, rcountdown.WithTTL(short))
	began := time.Now()
	require.True(t, must(latch.TrySetCount(f.ctx, 2))(t))
	require.NoError(t, latch.CountDown(f.ctx))
	require.ErrorIs(t, latch.Wait(f.ctx), rcountdown.ErrExpired)
	require.Greater(t, time.Since(began), short-tick)

	require.NoError(t, latch.CountDown(f.ctx))
	require.Zero(t, must(latch.Count(f.ctx))(t))
	require.ErrorIs(t, latch.Wait(f.ctx), rcountdown.ErrExpired, "nor is it success to one who comes late")
	require.False(t, must(latch.Delete(f.ctx))(t))
	require.NoError(t, latch.Wait(f.ctx))
}

func TestLatchWaitEndsWithCtxOrClose(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	name, c := f.Lasting("l"), f.client()
	latch := f.armed(name, 1)
	patient := f.waitOn(c, name)

	ctx, cancel := context.WithTimeout(f.ctx, time.Second)
	defer cancel()
	err := rcountdown.New(c, name).Wait(ctx)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.ErrorIs(t, err, rcountdown.ErrNotAcquired)
	require.Empty(t, patient, "one waiter's deadline is not another's")

	require.NoError(t, c.Close())
	require.ErrorIs(t, harness.Await(t, "the waiter fails", patient), rcountdown.ErrClosed)
	require.EqualValues(t, 1, must(latch.Count(f.ctx))(t))
}

func TestLatchCallsTakeEffectOnceThoughTheirRepliesAreLost(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	name := f.Name("l")
	c, link := f.proxied()
	latch := rcountdown.New(c, name)
	for _, step := range []struct {
		call func()
		want int64
	}{
		{func() { require.True(t, must(latch.TrySetCount(f.ctx, 5))(t)) }, 5},
		{func() { require.NoError(t, latch.CountDown(f.ctx)) }, 4},
		{func() { require.NoError(t, latch.Done(f.ctx, "a")) }, 3},
		{func() { require.True(t, must(latch.Delete(f.ctx))(t)) }, 0},
	} {
		rule := link.Once(proxy.DropReply, proxy.Script(), proxy.Touching(name))
		step.call()
		require.Equal(t, 1, rule.Hits())
		require.Equal(t, step.want, f.Int("GET", name))
	}
}

func TestLatchIsExactAtItsLargestCount(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	latch := f.armed(f.Lasting("l"), maxCount)
	require.NoError(t, latch.CountDown(f.ctx))
	require.EqualValues(t, maxCount-1, must(latch.Count(f.ctx))(t))
}

// On a Cluster, these braces put Redisson's channel in another slot than the key.
func TestLatchWaiterIgnoresNewsOfEarlierRounds(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	c := f.client()
	for i := range 6 {
		name := f.Name("{" + strconv.Itoa(i) + "}l")
		latch := rcountdown.New(c, name)
		for range 5 {
			require.True(t, must(latch.TrySetCount(f.ctx, 1))(t))
			pending := f.waitOn(c, name)
			require.Empty(t, pending)
			require.NoError(t, latch.CountDown(f.ctx))
			require.NoError(t, harness.Await(t, "the waiter returns", pending))
		}
	}
}
