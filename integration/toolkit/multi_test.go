package toolkit_test

import (
	"context"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/integration/internal/proxy"
	"github.com/rcoord/rcoord/rlock"
)

// members returns three names, in order, that a Cluster keeps on three nodes.
func (l *lab) members() (a, b, c string) { return l.Name("{a}"), l.Name("{b}"), l.Name("{c}") }

func TestAllTakesEveryMemberOnce(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	a, b, c := l.members()
	client := l.Client()
	hour := rlock.WithWatchdogTTL(time.Hour)
	held, h := take(l.ctx, t, rlock.All(rlock.NewSetNX(client, c), rlock.New(client, a, hour), rlock.NewFair(client, b), rlock.New(client, a)).Lock)
	require.Equal(t, []string{a, b, c}, l.Keys())
	l.requireTTL(a, time.Hour) // A name that comes twice has its first Mutex's options.
	requireInvalid(t, errOf(h.Transfer(l.ctx, time.Minute)), "several locks")
	require.NoError(t, h.Err())

	require.NoError(t, h.Unlock(l.ctx))
	require.Empty(t, l.Keys())
	require.Error(t, held.Err())
	harness.Await(t, "Done is closed", h.Done())
	require.ErrorIs(t, h.Err(), rlock.ErrNotHeld)
	require.ErrorIs(t, h.Unlock(l.ctx), rlock.ErrNotHeld)
}

func TestAllThatFailsHoldsNothing(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	a, b, c := l.members()
	take(l.ctx, t, rlock.New(l.Client(), c).Lock)
	client := l.Client()
	all := func(opts ...rlock.Option) *rlock.Multi {
		return rlock.All(rlock.New(client, c, opts...), rlock.New(client, b, rlock.WithMinHold(time.Hour)), rlock.New(client, a))
	}
	for how, fail := range map[string]func() error{
		"try":      func() error { return all().TryDo(l.ctx, nothing) },
		"WithWait": func() error { return all(rlock.WithWait(moment)).Do(l.ctx, nothing) },
		"cancel": func() error {
			ctx, cancel := context.WithCancel(l.ctx)
			pending := enqueue(ctx, l, c, "lock", all().Lock)
			cancel()
			return harness.Await(t, "Lock returns", pending).err
		},
	} {
		var failure *rcoord.AcquireError
		require.ErrorAs(t, fail(), &failure, how)
		require.Equal(t, c, failure.Name, how)
		require.False(t, l.exists(a) || l.exists(b), how)
		l.awaitTickets(c, "lock", 0)
	}
}

func TestAllCountsEachWaitFromTheStartOfTheCall(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	a, b, _ := l.members()
	holder, c := l.Client(), l.Client()
	_, first := take(l.ctx, t, rlock.New(holder, a).Lock)
	take(l.ctx, t, rlock.New(holder, b).Lock)
	const wait = 2 * time.Second
	pending := enqueue(l.ctx, l, a, "lock", rlock.All(rlock.New(c, a), rlock.New(c, b, rlock.WithWait(wait))).Lock)
	harness.Never(t, wait, "Lock returns while it waits for the first member", pending)
	require.NoError(t, first.Unlock(l.ctx))
	requireBusy(t, harness.AwaitWithin(t, wait-moment, "the second member's wait is over already", pending).err)
}

func TestAllInOppositeOrdersNeitherDeadlocksNorLosesMoney(t *testing.T) {
	l := newLab(t)
	a, b, c := l.members()
	accounts := []string{a, b, c}
	l.AllowKeys(":balance")
	rdb := l.Redis()
	add := func(ctx context.Context, account string, n int64) error {
		was, err := rdb.Do(ctx, command(rdb.B(), "INCRBY", account+":balance", "0")).AsInt64()
		if err != nil {
			return err
		}
		return rdb.Do(ctx, command(rdb.B(), "SET", account+":balance", strconv.FormatInt(was+n, 10))).Error()
	}
	var tellers errgroup.Group
	for direction := range 2 {
		client := l.Client()
		for i, from := range accounts {
			to := accounts[(i+1+direction)%3]
			tellers.Go(func() (err error) {
				for round := 0; round < 10 && err == nil; round++ {
					err = rlock.All(rlock.New(client, from), rlock.New(client, to)).Do(l.ctx, func(ctx context.Context) error {
						if err := add(ctx, from, -int64(i+1)); err != nil {
							return err
						}
						return add(ctx, to, int64(i+1))
					})
				}
				return err
			})
		}
	}
	require.NoError(t, tellers.Wait())
	require.Equal(t, []int64{30, 0, -30}, []int64{l.Int("GET", a+":balance"), l.Int("GET", b+":balance"), l.Int("GET", c+":balance")})
}

func TestAllIsReentrant(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	a, b, c := l.members()
	client, link := l.Proxied()
	ma, mb, mc := rlock.New(client, a), rlock.New(client, b), rlock.New(client, c)
	require.NoError(t, rlock.All(ma, mb).Do(l.ctx, func(held context.Context) error {
		link.ResetLog()
		require.NoError(t, ma.TryDo(held, nothing))
		require.NoError(t, mb.TryDo(held, nothing))
		require.NoError(t, rlock.All(mb, ma).TryDo(held, nothing))
		require.Zero(t, link.Count(proxy.Script("step", "release")))
		requireBusy(t, ma.TryDo(rlock.Detach(held), nothing))

		require.NoError(t, rlock.All(mc, ma).TryDo(held, nothing))
		require.Equal(t, []string{a, b}, l.Keys(), "the inner All releases only what it took")
		require.Positive(t, must(ma.Fence(held))(t))
		require.Positive(t, must(mb.Fence(held))(t))
		return nil
	}))
}

func TestAllEndsWithAnyMember(t *testing.T) {
	t.Parallel()
	for victim := range 3 {
		t.Run(strconv.Itoa(victim), func(t *testing.T) {
			t.Parallel()
			l := newLab(t)
			a, b, c := l.members()
			client, names := l.Client(rcoord.WithWatchdogTTL(shortLease)), []string{a, b, c}
			held, h := take(l.ctx, t, rlock.All(rlock.New(client, a), rlock.New(client, b), rlock.New(client, c)).Lock)
			done := h.Done()
			l.Do("DEL", names[victim])
			harness.Await(t, "Done is closed", done)
			requireLost(held, t)
			require.ErrorIs(t, h.Err(), rlock.ErrLost)
			for i, name := range names {
				require.Equal(t, i != victim, l.exists(name), "the others are not freed under running code")
			}
			require.ErrorIs(t, h.Unlock(l.ctx), rlock.ErrLost)
			require.False(t, slices.ContainsFunc(names, l.exists))
		})
	}
}

// On a silent link, members that waited for each other's release would run out meanwhile.
func TestAllReleasesItsMembersTogether(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	client, link := l.Proxied()
	var members []*rlock.Mutex
	for _, name := range []string{"a", "b", "c"} {
		members = append(members, rlock.New(client, l.Name(name), rlock.WithWatchdogTTL(3*time.Second)))
	}
	_, h := take(l.ctx, t, rlock.All(members...).Lock)
	link.BlackHole()
	err := h.Unlock(l.ctx)
	link.Heal()
	require.ErrorIs(t, err, rcoord.ErrUnavailable)
	require.NotErrorIs(t, err, rcoord.ErrLost)
	harness.Eventually(t, "every member is free", func() bool { return len(l.Keys()) == 0 })
}

func TestAllTakesAgainAMemberThatIsLostWhileItWaits(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	a, b, _ := l.members()
	_, blocker := take(l.ctx, t, rlock.New(l.Client(), b).Lock)
	c := l.Client(rcoord.WithWatchdogTTL(shortLease))
	pending := enqueue(l.ctx, l, b, "lock", rlock.All(rlock.New(c, a), rlock.New(c, b)).Lock)
	l.Do("DEL", a)
	harness.Eventually(t, "the member is taken again", func() bool { return l.exists(a) })
	require.NoError(t, blocker.Unlock(l.ctx))
	require.NoError(t, admitted(t, pending).Unlock(l.ctx))
}

func TestAllExtendsEveryMemberAndUnlocksOnPanic(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	a, b, _ := l.members()
	c, fixed := l.Client(), rlock.WithFixedTTL(time.Minute)
	all := rlock.All(rlock.New(c, a, fixed), rlock.New(c, b, fixed))
	require.PanicsWithValue(t, "boom", func() { _ = all.Do(l.ctx, func(context.Context) error { panic("boom") }) })
	_, h := take(l.ctx, t, all.TryLock)
	require.NoError(t, h.Extend(l.ctx, time.Hour))
	l.requireTTL(a, time.Hour)
	l.requireTTL(b, time.Hour)
}
