package realredis_test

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
func (f *fixture) members() (a, b, c string) { return f.Name("{a}"), f.Name("{b}"), f.Name("{c}") }

func TestAllTakesEveryMemberOnce(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	a, b, c := f.members()
	client := f.client()
	hour := rlock.WithWatchdogTTL(time.Hour)
	held, h := take(f.ctx, t, rlock.All(rlock.NewSetNX(client, c), rlock.New(client, a, hour), rlock.NewFair(client, b), rlock.New(client, a)).Lock)
	require.Equal(t, []string{a, b, c}, f.Keys())
	f.requireTTL(a, time.Hour) // A name that comes twice has its first Mutex's options.
	requireInvalid(t, errOf(h.Transfer(f.ctx, time.Minute)), "several locks")
	require.NoError(t, h.Err())

	require.NoError(t, h.Unlock(f.ctx))
	require.Empty(t, f.Keys())
	require.Error(t, held.Err())
	harness.Await(t, "Done is closed", h.Done())
	require.ErrorIs(t, h.Err(), rlock.ErrNotHeld)
	require.ErrorIs(t, h.Unlock(f.ctx), rlock.ErrNotHeld)
}

func TestAllThatFailsHoldsNothing(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	a, b, c := f.members()
	take(f.ctx, t, rlock.New(f.client(), c).Lock)
	client := f.client()
	all := func(opts ...rlock.Option) *rlock.Multi {
		return rlock.All(rlock.New(client, c, opts...), rlock.New(client, b, rlock.WithMinHold(time.Hour)), rlock.New(client, a))
	}
	for how, fail := range map[string]func() error{
		"try":      func() error { return all().TryDo(f.ctx, nothing) },
		"WithWait": func() error { return all(rlock.WithWait(tick)).Do(f.ctx, nothing) },
		"cancel": func() error {
			ctx, cancel := context.WithCancel(f.ctx)
			pending := enqueue(ctx, f, c, "lock", all().Lock)
			cancel()
			return harness.Await(t, "Lock returns", pending).err
		},
	} {
		var failure *rcoord.AcquireError
		require.ErrorAs(t, fail(), &failure, how)
		require.Equal(t, c, failure.Name, how)
		require.False(t, f.exists(a) || f.exists(b), how)
		f.awaitTickets(c, "lock", 0)
	}
}

func TestAllCountsEachWaitFromTheStartOfTheCall(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	a, b, _ := f.members()
	holder, c := f.client(), f.client()
	_, first := take(f.ctx, t, rlock.New(holder, a).Lock)
	take(f.ctx, t, rlock.New(holder, b).Lock)
	const wait = 2 * time.Second
	pending := enqueue(f.ctx, f, a, "lock", rlock.All(rlock.New(c, a), rlock.New(c, b, rlock.WithWait(wait))).Lock)
	harness.Never(t, wait, "Lock returns while it waits for the first member", pending)
	require.NoError(t, first.Unlock(f.ctx))
	requireBusy(t, harness.AwaitWithin(t, wait-tick, "the second member's wait is over already", pending).err)
}

func TestAllInOppositeOrdersNeitherDeadlocksNorLosesMoney(t *testing.T) {
	f := newFixture(t)
	a, b, c := f.members()
	accounts := []string{a, b, c}
	f.AllowKeys(":balance")
	rdb := f.Redis()
	add := func(ctx context.Context, account string, n int64) error {
		was, err := rdb.Do(ctx, command(rdb.B(), "INCRBY", account+":balance", "0")).AsInt64()
		if err != nil {
			return err
		}
		return rdb.Do(ctx, command(rdb.B(), "SET", account+":balance", strconv.FormatInt(was+n, 10))).Error()
	}
	var tellers errgroup.Group
	for direction := range 2 {
		client := f.client()
		for i, from := range accounts {
			to := accounts[(i+1+direction)%3]
			tellers.Go(func() (err error) {
				for round := 0; round < 10 && err == nil; round++ {
					err = rlock.All(rlock.New(client, from), rlock.New(client, to)).Do(f.ctx, func(ctx context.Context) error {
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
	require.Equal(t, []int64{30, 0, -30}, []int64{f.Int("GET", a+":balance"), f.Int("GET", b+":balance"), f.Int("GET", c+":balance")})
}

func TestAllIsReentrant(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	a, b, c := f.members()
	client, link := f.proxied()
	ma, mb, mc := rlock.New(client, a), rlock.New(client, b), rlock.New(client, c)
	require.NoError(t, rlock.All(ma, mb).Do(f.ctx, func(held context.Context) error {
		link.ResetLog()
		require.NoError(t, ma.TryDo(held, nothing))
		require.NoError(t, mb.TryDo(held, nothing))
		require.NoError(t, rlock.All(mb, ma).TryDo(held, nothing))
		require.Zero(t, link.Count(proxy.Script("step", "release")))
		requireBusy(t, ma.TryDo(rlock.Detach(held), nothing))

		require.NoError(t, rlock.All(mc, ma).TryDo(held, nothing))
		require.Equal(t, []string{a, b}, f.Keys(), "the inner All releases only what it took")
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
			f := newFixture(t)
			a, b, c := f.members()
			client, names := f.client(rcoord.WithWatchdogTTL(short)), []string{a, b, c}
			held, h := take(f.ctx, t, rlock.All(rlock.New(client, a), rlock.New(client, b), rlock.New(client, c)).Lock)
			done := h.Done()
			f.Do("DEL", names[victim])
			harness.Await(t, "Done is closed", done)
			requireLost(held, t)
			require.ErrorIs(t, h.Err(), rlock.ErrLost)
			for i, name := range names {
				require.Equal(t, i != victim, f.exists(name), "the others are not freed under running code")
			}
			require.ErrorIs(t, h.Unlock(f.ctx), rlock.ErrLost)
			require.False(t, slices.ContainsFunc(names, f.exists))
		})
	}
}

// On a silent link, members that waited for each other's release would run out meanwhile.
func TestAllReleasesItsMembersTogether(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	client, link := f.proxied()
	var members []*rlock.Mutex
	for _, name := range []string{"a", "b", "c"} {
		members = append(members, rlock.New(client, f.Name(name), rlock.WithWatchdogTTL(3*time.Second)))
	}
	_, h := take(f.ctx, t, rlock.All(members...).Lock)
	link.BlackHole()
	err := h.Unlock(f.ctx)
	link.Heal()
	require.ErrorIs(t, err, rcoord.ErrUnavailable)
	require.NotErrorIs(t, err, rcoord.ErrLost)
	harness.Eventually(t, "every member is free", func() bool { return len(f.Keys()) == 0 })
}

func TestAllTakesAgainAMemberThatIsLostWhileItWaits(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	a, b, _ := f.members()
	_, blocker := take(f.ctx, t, rlock.New(f.client(), b).Lock)
	c := f.client(rcoord.WithWatchdogTTL(short))
	pending := enqueue(f.ctx, f, b, "lock", rlock.All(rlock.New(c, a), rlock.New(c, b)).Lock)
	f.Do("DEL", a)
	harness.Eventually(t, "the member is taken again", func() bool { return f.exists(a) })
	require.NoError(t, blocker.Unlock(f.ctx))
	require.NoError(t, admitted(t, pending).Unlock(f.ctx))
}

func TestAllExtendsEveryMemberAndUnlocksOnPanic(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	a, b, _ := f.members()
	c, fixed := f.client(), rlock.WithFixedTTL(time.Minute)
	all := rlock.All(rlock.New(c, a, fixed), rlock.New(c, b, fixed))
	require.PanicsWithValue(t, "boom", func() { _ = all.Do(f.ctx, func(context.Context) error { panic("boom") }) })
	_, h := take(f.ctx, t, all.TryLock)
	require.NoError(t, h.Extend(f.ctx, time.Hour))
	f.requireTTL(a, time.Hour)
	f.requireTTL(b, time.Hour)
}
