package realredis_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/integration/internal/primitives"
	"github.com/rcoord/rcoord/rlock"
)

// The bad command comes last, after one that would delete a key.
func TestExecRunsNothingIfACommandCannotStart(t *testing.T) {
	t.Parallel()
	for user, rules := range map[string][]string{
		"everything":       {},
		"no COMMAND":       {"-command"},
		"no COMMAND or RO": {"-command", "-eval_ro"},
		"no MULTI":         {"-multi"},
		"neither":          {"-command", "-multi"},
	} {
		t.Run(user, func(t *testing.T) {
			t.Parallel()
			f := fixtureOn(t, harness.Private(t, harness.Spec{Topology: harness.Standalone}))
			redis7 := f.ShardedPubSub()
			if !redis7 && user == "no COMMAND or RO" {
				t.Skip("Redis 6.2 has no EVAL_RO")
			}
			c, from := f.client(), f.Lasting("from")
			m, b := rlock.New(c, f.Name("m")), c.Redis().B()
			f.Do("SET", from, "item")
			setRules := func(rules ...string) {
				require.NoError(t, f.OnAll(append([]string{"ACL", "SETUSER", "default"}, rules...)...))
			}
			setRules(append([]string{"resetkeys", "~" + f.Prefix + "*", "resetchannels", "&" + f.Prefix + "*"}, rules...)...)
			held, h := take(f.ctx, t, m.Lock)
			exec := func(line string) error {
				words := strings.Fields(strings.ReplaceAll(line, "KEY", f.Lasting("to")))
				return errOf(m.Exec(held, b.Del().Key(from).Build(), b.Arbitrary(words...).Build()))
			}
			require.NoError(t, exec("SADD KEY item"), "it is allowed at first")
			f.Do("SET", from, "item")
			setRules("-sadd")

			bad := []string{"XGROUP NOSUCH KEY", "XGROUP CREATE KEY", "EVAL return 0", "CONFIG GET maxmemory", "EXEC", "XREAD BLOCK 1 STREAMS KEY 0"}
			// Redis 6.2 tells of these only through COMMAND or MULTI, and of the ACL only through MULTI.
			if redis7 || user != "neither" {
				bad = append(bad, "NOSUCH KEY", "RPUSH KEY", "SET", "GET KEY extra", "SET outside value")
			}
			if redis7 || user != "neither" && user != "no MULTI" {
				bad = append(bad, "SADD KEY item", "PUBLISH outside news")
			}
			for _, line := range bad {
				err := exec(line)
				require.Error(t, err, line)
				require.True(t, f.exists(from), "%s: %v", line, err)
				require.NotErrorIs(t, err, rlock.ErrUnknownOutcome, line)
				require.NotErrorIs(t, err, rlock.ErrUnavailable, line)
				if line != "SET outside value" { // Redis refuses the script itself for a key that it declares.
					requireInvalid(t, err, "command 1", "none has run")
				}
			}

			counter := f.Lasting("counter")
			replies := must(m.Exec(held, command(b, "INCR", counter), b.Publish().Channel(f.Name("news")).Message("x").Build(), b.ObjectEncoding().Key(counter).Build()))(t)
			require.Len(t, replies, 3)
			require.Equal(t, "1", f.text("GET", counter), "the check itself writes nothing")
			require.NoError(t, h.Unlock(f.ctx))
		})
	}
}

func TestExecReadsAStreamWhoseGroupIsNamedBlock(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	c, stream := f.client(), f.Lasting("{m}stream")
	m, b := rlock.New(c, f.Name("{m}")), c.Redis().B()
	held, _ := take(f.ctx, t, m.Lock)
	must(m.Exec(held,
		b.XgroupCreate().Key(stream).Group("block").Id("0").Mkstream().Build(),
		b.Xreadgroup().Group("block", "block").Streams().Key(stream).Id(">").Build(),
	))(t)
}

func TestExecRefusesSelect(t *testing.T) {
	t.Parallel()
	forEachMutex(t, func(t *testing.T, f *fixture, mutex primitives.NewMutex) {
		c, data := f.client(), f.Name("{s}data")
		m, b := mutex(c, f.Name("{s}lock")), c.Redis().B()
		held, h := take(f.ctx, t, m.Lock)
		requireInvalid(t, errOf(m.Exec(held, command(b, "INCR", data), b.Select().Index(1).Build())), "SELECT")
		requireInvalid(t, errOf(m.Exec(held, command(b, "INCR", data), b.Arbitrary("select", "1").Build())))
		require.False(t, f.exists(data), "none of the commands ran")
		require.NoError(t, h.Unlock(f.ctx))
	})
}

func TestExecRefusesToWriteTheLocksOwnKey(t *testing.T) {
	t.Parallel()
	forEachMutex(t, func(t *testing.T, f *fixture, mutex primitives.NewMutex) {
		c, name, data := f.client(), f.Name("{s}lock"), f.Name("{s}data")
		m, b := mutex(c, name, rlock.WithFixedTTL(time.Hour)), c.Redis().B()
		held, h := take(f.ctx, t, m.Lock)
		for _, line := range []string{"HSET balance 100", "set 100", "DEL", "PERSIST", "PEXPIRE 1"} {
			words := strings.Fields(line)
			requireInvalid(t, errOf(m.Exec(held, command(b, "INCR", data), command(b, words[0], name, words[1:]...))))
		}
		requireInvalid(t, errOf(m.Exec(held, command(b, "INCR", data), b.Rename().Key(data).Newkey(name).Build())))
		requireInvalid(t, errOf(m.Exec(held, b.Mset().KeyValue().KeyValue(data, "1").KeyValue(name, "1").Build())))
		require.False(t, f.exists(data), "none of the commands ran")
		f.requireTTL(name, time.Hour)

		require.NoError(t, errOf(m.Exec(held, b.Exists().Key(name).Build())), "reading it does no harm")
		require.NoError(t, errOf(m.Exec(held, b.Set().Key(data).Value(name).Ex(time.Minute).Build())), "nor does its name as a value")
		require.NoError(t, h.Unlock(f.ctx))
	})
}
