package toolkit_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord/integration/internal/harness"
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
			l := labOn(t, harness.Private(t, harness.Spec{Topology: harness.Standalone}))
			redis7 := l.ShardedPubSub()
			if !redis7 && user == "no COMMAND or RO" {
				t.Skip("Redis 6.2 has no EVAL_RO")
			}
			c, from := l.Client(), l.Lasting("from")
			m, b := rlock.New(c, l.Name("m")), c.Redis().B()
			l.Do("SET", from, "item")
			setRules := func(rules ...string) {
				require.NoError(t, l.OnAll(append([]string{"ACL", "SETUSER", "default"}, rules...)...))
			}
			setRules(append([]string{"resetkeys", "~" + l.Prefix + "*", "resetchannels", "&" + l.Prefix + "*"}, rules...)...)
			held, h := take(l.ctx, t, m.Lock)
			exec := func(line string) error {
				words := strings.Fields(strings.ReplaceAll(line, "KEY", l.Lasting("to")))
				return errOf(m.Exec(held, b.Del().Key(from).Build(), b.Arbitrary(words...).Build()))
			}
			require.NoError(t, exec("SADD KEY item"), "it is allowed at first")
			l.Do("SET", from, "item")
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
				require.True(t, l.exists(from), "%s: %v", line, err)
				require.NotErrorIs(t, err, rlock.ErrUnknownOutcome, line)
				require.NotErrorIs(t, err, rlock.ErrUnavailable, line)
				if line != "SET outside value" { // Redis refuses the script itself for a key that it declares.
					requireInvalid(t, err, "command 1", "none has run")
				}
			}

			counter := l.Lasting("counter")
			replies := must(m.Exec(held, command(b, "INCR", counter), b.Publish().Channel(l.Name("news")).Message("x").Build(), b.ObjectEncoding().Key(counter).Build()))(t)
			require.Len(t, replies, 3)
			require.Equal(t, "1", l.text("GET", counter), "the check itself writes nothing")
			require.NoError(t, h.Unlock(l.ctx))
		})
	}
}

func TestExecReadsAStreamWhoseGroupIsNamedBlock(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	c, stream := l.Client(), l.Lasting("{m}stream")
	m, b := rlock.New(c, l.Name("{m}")), c.Redis().B()
	held, _ := take(l.ctx, t, m.Lock)
	must(m.Exec(held,
		b.XgroupCreate().Key(stream).Group("block").Id("0").Mkstream().Build(),
		b.Xreadgroup().Group("block", "block").Streams().Key(stream).Id(">").Build(),
	))(t)
}
