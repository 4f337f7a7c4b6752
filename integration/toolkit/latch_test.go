package toolkit_test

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
func (l *lab) armed(name string, n int64, opts ...rcountdown.Option) *rcountdown.Latch {
	l.t.Helper()
	latch := rcountdown.New(l.Client(), name, opts...)
	require.True(l.t, must(latch.TrySetCount(l.ctx, n))(l.t))
	return latch
}

// waitOn starts c's only Wait on a latch, and returns once Redis knows of it.
func (l *lab) waitOn(c *rcoord.Client, name string) <-chan error {
	l.t.Helper()
	ahead := l.tickets(name, "latch")
	pending := harness.Go(func() error { return rcountdown.New(c, name).Wait(l.ctx) })
	l.awaitTickets(name, "latch", ahead+1)
	return pending
}

func TestLatchThatWasNeverSetIsOpen(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	latch := rcountdown.New(l.Client(), l.Name("l"))
	require.ErrorIs(t, latch.CountDown(l.ctx), rcountdown.ErrNotSet)
	require.ErrorIs(t, latch.Done(l.ctx, "early"), rcountdown.ErrNotSet)
	require.ErrorIs(t, latch.Abort(l.ctx, "nothing runs"), rcountdown.ErrNotSet)
	require.NoError(t, latch.Wait(l.ctx))
	require.Zero(t, must(latch.Count(l.ctx))(t))
	require.False(t, must(latch.Delete(l.ctx))(t))
	require.False(t, l.exists(l.Name("l")))
}

// The second copy must not pass for that of a participant who has been counted.
func TestEarlyDoneIsRefusedThoughTheLatchIsSetBeforeItIsSentAgain(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	name := l.Lasting("l")
	c, link := l.Proxied()
	first := link.Once(proxy.HoldReply, proxy.Script("latch"))
	early := harness.Go(func() error { return rcountdown.New(c, name).Done(l.ctx, "early") })
	harness.Await(t, "the first copy has run", first.Hit())
	latch := l.armed(name, 2)
	require.ErrorIs(t, harness.Await(t, "the second copy is answered", early), rcountdown.ErrNotSet)
	first.Release()
	require.EqualValues(t, 2, must(latch.Count(l.ctx))(t))
}

func TestLatchReleasesEveryWaiterAtZero(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	name := l.Name("l")
	latch := l.armed(name, 2)
	require.False(t, must(latch.TrySetCount(l.ctx, 7))(t))
	results := make(chan error, 40)
	for range 2 {
		c := l.Client(rcoord.WithWait(0)) // Only ctx limits a latch's wait.
		for range cap(results) / 2 {
			go func() { results <- rcountdown.New(c, name).Wait(l.ctx) }()
		}
	}
	l.awaitTickets(name, "latch", 2)

	require.NoError(t, latch.CountDown(l.ctx))
	require.EqualValues(t, 1, must(latch.Count(l.ctx))(t))
	harness.Never(t, moment, "a waiter returns at one", results)
	require.NoError(t, latch.CountDown(l.ctx))
	for range cap(results) {
		require.NoError(t, harness.Await(t, "a waiter returns", results))
	}
	require.NoError(t, latch.CountDown(l.ctx))
	require.Zero(t, must(latch.Count(l.ctx))(t))
	require.NoError(t, latch.Wait(l.ctx))
}

func TestLatchCountsAParticipantOnceInEachRound(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	name := l.Name("l")
	latch, other := l.armed(name, 11), rcountdown.New(l.Client(), name)
	var deliveries errgroup.Group
	for i := range 30 {
		deliveries.Go(func() error {
			return []*rcountdown.Latch{latch, other}[i/20].Done(l.ctx, "job \x00\xff"+strconv.Itoa(i%10))
		})
	}
	require.NoError(t, deliveries.Wait())
	require.EqualValues(t, 1, must(latch.Count(l.ctx))(t))
	require.NoError(t, latch.Done(l.ctx, "last"))

	require.True(t, must(latch.TrySetCount(l.ctx, 1))(t))
	require.NoError(t, latch.Done(l.ctx, "last"))
	require.Zero(t, must(latch.Count(l.ctx))(t))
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
			l := newLab(t)
			name := l.Lasting("l")
			latch := l.armed(name, 1)
			c, link := l.Proxied()
			connected, cutOff := l.waitOn(l.Client(), name), l.waitOn(c, name)
			link.Cut()
			require.NoError(t, tc.end(latch, l.ctx))
			require.True(t, must(latch.TrySetCount(l.ctx, 1))(t))
			require.NoError(t, latch.CountDown(l.ctx))
			require.True(t, must(latch.TrySetCount(l.ctx, 1))(t))
			link.Heal()
			require.ErrorIs(t, harness.Await(t, "the connected waiter returns", connected), tc.want)
			require.ErrorIs(t, harness.Await(t, "the other returns", cutOff), tc.want)
		})
	}
}

func TestLatchAbort(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	name, c := l.Name("l"), l.Client()
	latch := l.armed(name, 3)
	require.NoError(t, latch.CountDown(l.ctx))
	waiter := l.waitOn(c, name)

	// Words that mean something in a reply from Redis or from a script mean nothing here.
	const reason = "INVALID OOM LOADING zero: 100% \r\n\x00\xff"
	require.NoError(t, latch.Abort(l.ctx, reason))
	require.NoError(t, latch.Abort(l.ctx, "the first reason stands"))
	require.NoError(t, latch.CountDown(l.ctx))
	require.NoError(t, latch.Done(l.ctx, "straggler"))
	for _, err := range []error{harness.Await(t, "the waiter fails", waiter), latch.Wait(l.ctx)} {
		require.ErrorIs(t, err, rcountdown.ErrAborted)
		require.ErrorContains(t, err, reason)
	}
	require.EqualValues(t, 2, must(latch.Count(l.ctx))(t))

	require.True(t, must(latch.TrySetCount(l.ctx, 1))(t))
	require.EqualValues(t, -1, l.Int("PTTL", name), "the new count does not inherit the aborted one's TTL")
	require.NoError(t, latch.Abort(l.ctx, ""))
	require.ErrorIs(t, latch.Wait(l.ctx), rcountdown.ErrAborted)
	require.True(t, must(latch.Delete(l.ctx))(t))
	require.NoError(t, latch.Wait(l.ctx))
}

func TestLatchWhoseKeyIsRemovedFailsItsWaiters(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	name := l.Name("l")
	latch := l.armed(name, 1)
	waiter := l.waitOn(l.Client(), name)
	l.Do("DEL", name)
	require.ErrorIs(t, latch.CountDown(l.ctx), rcountdown.ErrAborted)
	require.ErrorIs(t, harness.Await(t, "the waiter fails", waiter), rcountdown.ErrAborted)
}

func TestLatchThatRedisHasLostFailsItsWaiters(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	name := l.Name("l")
	l.armed(name, 1)
	waiter := l.waitOn(l.Client(), name)
	all := l.Keys()
	l.Do("DEL", all...)
	require.ErrorIs(t, harness.Await(t, "the waiter fails", waiter), rcountdown.ErrAborted)
}

func TestLatchExpiry(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	name := l.Name("l")
	latch := rcountdown.New(l.Client(), name, rcountdown.WithTTL(shortLease))
	began := time.Now()
	require.True(t, must(latch.TrySetCount(l.ctx, 2))(t))
	require.NoError(t, latch.CountDown(l.ctx))
	require.ErrorIs(t, latch.Wait(l.ctx), rcountdown.ErrExpired)
	require.Greater(t, time.Since(began), shortLease-moment)

	require.NoError(t, latch.CountDown(l.ctx))
	require.Zero(t, must(latch.Count(l.ctx))(t))
	require.ErrorIs(t, latch.Wait(l.ctx), rcountdown.ErrExpired, "nor is it success to one who comes late")
	require.False(t, must(latch.Delete(l.ctx))(t))
	require.NoError(t, latch.Wait(l.ctx))
}

func TestLatchWaitEndsWithCtxOrClose(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	name, c := l.Lasting("l"), l.Client()
	latch := l.armed(name, 1)
	patient := l.waitOn(c, name)

	ctx, cancel := context.WithTimeout(l.ctx, time.Second)
	defer cancel()
	err := rcountdown.New(c, name).Wait(ctx)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.ErrorIs(t, err, rcountdown.ErrNotAcquired)
	require.Empty(t, patient, "one waiter's deadline is not another's")

	require.NoError(t, c.Close())
	require.ErrorIs(t, harness.Await(t, "the waiter fails", patient), rcountdown.ErrClosed)
	require.EqualValues(t, 1, must(latch.Count(l.ctx))(t))
}

func TestLatchCallsTakeEffectOnceThoughTheirRepliesAreLost(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	name := l.Name("l")
	c, link := l.Proxied()
	latch := rcountdown.New(c, name)
	for _, step := range []struct {
		call func()
		want int64
	}{
		{func() { require.True(t, must(latch.TrySetCount(l.ctx, 5))(t)) }, 5},
		{func() { require.NoError(t, latch.CountDown(l.ctx)) }, 4},
		{func() { require.NoError(t, latch.Done(l.ctx, "a")) }, 3},
		{func() { require.True(t, must(latch.Delete(l.ctx))(t)) }, 0},
	} {
		rule := link.Once(proxy.DropReply, proxy.Script(), proxy.Touching(name))
		step.call()
		require.Equal(t, 1, rule.Hits())
		require.Equal(t, step.want, l.Int("GET", name))
	}
}

func TestLatchIsExactAtItsLargestCount(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	latch := l.armed(l.Lasting("l"), maxCount)
	require.NoError(t, latch.CountDown(l.ctx))
	require.EqualValues(t, maxCount-1, must(latch.Count(l.ctx))(t))
}

// On a Cluster, these braces put Redisson's channel in another slot than the key.
func TestLatchWaiterIgnoresNewsOfEarlierRounds(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	c := l.Client()
	for i := range 6 {
		name := l.Name("{" + strconv.Itoa(i) + "}l")
		latch := rcountdown.New(c, name)
		for range 5 {
			require.True(t, must(latch.TrySetCount(l.ctx, 1))(t))
			pending := l.waitOn(c, name)
			require.Empty(t, pending)
			require.NoError(t, latch.CountDown(l.ctx))
			require.NoError(t, harness.Await(t, "the waiter returns", pending))
		}
	}
}
