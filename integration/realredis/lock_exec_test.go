package realredis_test

import (
	"context"
	"slices"
	"strconv"
	"testing"

	"github.com/redis/rueidis"
	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/integration/internal/primitives"
	"github.com/rcoord/rcoord/integration/internal/proxy"
	"github.com/rcoord/rcoord/rlock"
)

// The replies are the same whether Redis has just made them, or has kept them for a request
// that is sent again.
func TestExecRunsOnceAndReturnsEveryReply(t *testing.T) {
	t.Parallel()
	for _, replayed := range []bool{false, true} {
		t.Run("replayed="+strconv.FormatBool(replayed), func(t *testing.T) {
			t.Parallel()
			f := newFixture(t)
			c, link := f.proxied()
			m, b := rlock.New(c, f.Name("{m}")), c.Redis().B()
			text, number, hash, absent := f.Lasting("{m}text"), f.Lasting("{m}number"), f.Lasting("{m}hash"), f.Name("{m}absent")
			const binary = "\x00\xff\r\n\"\\ \xc3\x28 é"
			held, _ := take(f.ctx, t, m.Lock)
			if replayed {
				rule := link.Once(proxy.DropReply, proxy.Script(), proxy.Touching(number))
				defer func() { require.Equal(t, 1, rule.Hits()) }()
			}
			replies, err := m.Exec(held,
				b.Set().Key(text).Value(binary).Build(),
				b.Incrby().Key(number).Increment(maxCount).Build(),
				b.Mget().Key(absent, text, absent).Build(),
				b.Get().Key(absent).Build(),
				b.Lpush().Key(text).Element("x").Build(),
				b.Hset().Key(hash).FieldValue().FieldValue("int", "").Build(),
				b.Hgetall().Key(hash).Build(),
				b.Smembers().Key(absent).Build(),
				b.Echo().Message("no key").Build(),
			)
			require.ErrorContains(t, err, "command 4")
			require.ErrorContains(t, err, "WRONGTYPE")
			require.Len(t, replies, 9)
			require.Equal(t, "OK", must(replies[0].ToString())(t))
			require.EqualValues(t, maxCount, must(replies[1].ToInt64())(t))
			values := must(replies[2].ToArray())(t)
			require.Equal(t, []bool{true, false, true}, []bool{values[0].IsNil(), values[1].IsNil(), values[2].IsNil()})
			require.Equal(t, binary, must(values[1].ToString())(t))
			require.True(t, replies[3].IsNil())
			require.ErrorContains(t, replies[4].Error(), "WRONGTYPE")
			require.Equal(t, map[string]string{"int": ""}, must(replies[6].AsStrMap())(t))
			require.Empty(t, must(replies[7].ToArray())(t))
			require.Equal(t, "no key", must(replies[8].ToString())(t))
			require.EqualValues(t, maxCount, f.Int("GET", number))
			require.NoError(t, held.Err())
		})
	}
}

func TestExecIsRefusedByRedisOnceTheLockIsAnothers(t *testing.T) {
	t.Parallel()
	forEachMutex(t, func(t *testing.T, f *fixture, mutex primitives.NewMutex) {
		name, data := f.Name("{m}"), f.Lasting("{m}data")
		c, link := f.proxied()
		m, successor := mutex(c, name), mutex(f.client(), name)
		held, h := take(f.ctx, t, m.Lock)
		incr := func() error {
			return errOf(m.Exec(context.WithoutCancel(held), command(c.Redis().B(), "INCR", data)))
		}
		require.NoError(t, incr())

		delayed := link.Once(proxy.HoldRequest, proxy.Script(), proxy.Touching(data))
		late := harness.Go(incr)
		harness.Await(t, "the write is on its way", delayed.Hit())
		require.True(t, must(successor.ForceUnlock(f.ctx))(t))
		_, next := take(f.ctx, t, successor.Lock)
		delayed.Release()

		require.ErrorIs(t, harness.Await(t, "Exec returns", late), rlock.ErrLost)
		requireLost(held, t)
		require.ErrorIs(t, h.Unlock(f.ctx), rlock.ErrLost)
		require.Equal(t, "1", f.text("GET", data))
		require.NoError(t, next.Unlock(f.ctx))
	})
}

// Otherwise a late write could land in the hold of the next goroutine of the same Client.
func TestExecEndsALocalTurn(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	name, data := f.Name("{m}"), f.Lasting("{m}data")
	c := f.client()
	m := rlock.New(c, name)
	owners := make(chan string, 10)
	for range cap(owners) {
		go func() {
			owner := ""
			err := m.Do(f.ctx, func(held context.Context) error {
				replies, err := m.Exec(held, command(c.Redis().B(), "HRANDFIELD", name), command(c.Redis().B(), "INCR", data))
				if err == nil {
					owner, err = replies[0].ToString()
				}
				return err
			})
			if err != nil {
				t.Error(err)
			}
			owners <- owner
		}()
	}
	seen := map[string]bool{}
	for range cap(owners) {
		seen[harness.Await(t, "a hold ends", owners)] = true
	}
	require.Len(t, seen, cap(owners), "each hold that uses Exec has an owner of its own")
}

func TestExecNeverRoundsAnInteger(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	c, data := f.client(), f.Lasting("{m}data")
	m := rlock.New(c, f.Name("{m}"))
	held, _ := take(f.ctx, t, m.Lock)
	for _, n := range []string{"9007199254740993", "-9007199254740993"} {
		replies, err := m.Exec(held, command(c.Redis().B(), "DEL", data), command(c.Redis().B(), "INCRBY", data, n), command(c.Redis().B(), "GET", data))
		require.ErrorContains(t, err, "command 1")
		require.ErrorContains(t, replies[1].Error(), "too large")
		require.Equal(t, n, must(replies[2].ToString())(t))
	}
}

func TestExecWithUnusualCommands(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	c, list := f.client(), f.Lasting("{m}list")
	m, b := rlock.New(c, f.Name("{m}")), c.Redis().B()
	held, h := take(f.ctx, t, m.Lock)
	require.Empty(t, must(m.Exec(held))(t))
	require.Len(t, must(m.Exec(held, b.Time().Build()))(t), 1)

	push := func(n int) rueidis.Completed { return command(b, "RPUSH", list, slices.Repeat([]string{"x"}, n)...) }
	requireInvalid(t, errOf(m.Exec(held, push(1), push(10_000))), "command 1", "words")
	requireInvalid(t, errOf(m.Exec(held, push(1), rueidis.Completed{})), "command 1", "empty")
	require.False(t, f.exists(list))
	must(m.Exec(held, push(7000), push(7000)))(t)
	require.EqualValues(t, 14_000, f.Int("LLEN", list))

	for _, cmd := range []rueidis.Completed{b.Multi().Build(), b.Arbitrary("NOSUCHCOMMAND").Build(), command(b, "SET", list)} {
		err := errOf(m.Exec(held, cmd))
		require.ErrorContains(t, err, "command 0")
		require.NotErrorIs(t, err, rlock.ErrUnavailable)
	}
	require.NoError(t, h.Unlock(f.ctx))
}

func TestExecWithAKeyOfAnotherSlot(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	c, near, far := f.client(), f.Lasting("{a}near"), f.Lasting("{b}far")
	m := rlock.New(c, f.Name("{a}"))
	held, _ := take(f.ctx, t, m.Lock)
	_, err := m.Exec(held, command(c.Redis().B(), "INCR", near), command(c.Redis().B(), "INCR", far))
	if f.Topology == harness.Cluster {
		requireInvalid(t, err, far, "hash tag")
		require.False(t, f.exists(near))
	} else {
		require.NoError(t, err)
		require.True(t, f.exists(near) && f.exists(far))
	}
}

func TestExecThatIsCancelledInFlightHasAnUnknownOutcome(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	c, link := f.proxied()
	m, data := rlock.New(c, f.Name("{m}")), f.Lasting("{m}data")
	held, h := take(f.ctx, t, m.Lock)
	ctx, cancel := context.WithCancel(held)
	incr := func() error { return errOf(m.Exec(ctx, command(c.Redis().B(), "INCR", data))) }
	rule := link.Once(proxy.HoldReply, proxy.Script(), proxy.Touching(data))
	result := harness.Go(incr)
	harness.Await(t, "the write has run", rule.Hit())
	cancel()
	require.ErrorIs(t, harness.Await(t, "Exec returns", result), rlock.ErrUnknownOutcome)
	rule.Release()

	err := incr()
	require.ErrorIs(t, err, context.Canceled)
	require.NotErrorIs(t, err, rlock.ErrUnknownOutcome, "this one never left")
	require.NoError(t, h.Unlock(f.ctx))
	require.Equal(t, "1", f.text("GET", data))
}

func TestExecWhoseHoldEndsInFlightHasAnUnknownOutcome(t *testing.T) {
	t.Parallel()
	for _, end := range []string{"lost", "unlocked"} {
		t.Run(end, func(t *testing.T) {
			t.Parallel()
			each(t, fenced, func(t *testing.T, f *fixture) {
				a, link := f.proxied()
				g, data := f.gate(a, watchdog(short)), f.beside()
				h := f.lock(g)
				exec := func() error {
					_, err := g.Exec(h.Ctx, incr(a, data))
					return err
				}
				require.NoError(t, exec()) // The server now has the script.
				kept := link.Always(proxy.HoldReply, f.scripts())
				pending := harness.Go(exec)
				harness.Eventually(t, "the write has run", func() bool { return f.Int("GET", data) == 2 })
				if end == "unlocked" {
					unlocked := harness.Go(func() error { return h.Unlock(f.ctx) })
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
