package lazyclient

import (
	"context"
	"slices"
	"time"

	"github.com/redis/rueidis"

	"github.com/rcoord/rcoord/internal/keys"
)

// notForCluster is the bit of a command's Slot by which rueidis marks one that was built for a
// single server. It is the whole Slot if the command has no key.
const notForCluster = 1 << 15

// cluster is a Cluster client that also takes commands from the stand-in's first builder, which a caller
// may have kept. That builder is for a single server, and rueidis would panic at its commands.
type cluster struct{ rueidis.Client }

// dedicated does the same for a dedicated connection.
type dedicated struct{ rueidis.DedicatedClient }

// rebuild returns cmd as b would have built it. rueidis marks some commands in ways that only their own
// builder methods can set, so those have a case each.
func rebuild(b rueidis.Builder, cmd rueidis.Completed) rueidis.Completed {
	slot := cmd.Slot()
	if slot&notForCluster == 0 {
		return cmd
	}
	words := cmd.Commands()
	switch {
	case words[0] == "SUBSCRIBE":
		cmd = b.Subscribe().Channel(words[1:]...).Build()
	case words[0] == "PSUBSCRIBE":
		cmd = b.Psubscribe().Pattern(words[1:]...).Build()
	case words[0] == "SSUBSCRIBE":
		cmd = b.Ssubscribe().Channel(words[1:]...).Build()
	case words[0] == "UNSUBSCRIBE":
		cmd = b.Unsubscribe().Channel(words[1:]...).Build()
	case words[0] == "PUNSUBSCRIBE":
		cmd = b.Punsubscribe().Pattern(words[1:]...).Build()
	case words[0] == "SUNSUBSCRIBE":
		cmd = b.Sunsubscribe().Channel(words[1:]...).Build()
	case words[0] == "MGET" || words[0] == "JSON.MGET":
		cmd = b.Arbitrary(words...).MultiGet()
	case cmd.IsBlock():
		cmd = b.Arbitrary(words...).Blocking()
	case cmd.IsReadOnly():
		cmd = b.Arbitrary(words...).ReadOnly()
	default:
		cmd = b.Arbitrary(words...).Build()
	}
	if slot != notForCluster {
		cmd = cmd.SetSlot(keys.Tag(slot &^ notForCluster))
	}
	return cmd
}

func rebuildAll(b rueidis.Builder, cmds []rueidis.Completed) []rueidis.Completed {
	cmds = slices.Clone(cmds)
	for i := range cmds {
		cmds[i] = rebuild(b, cmds[i])
	}
	return cmds
}

func rebuildCacheable(b rueidis.Builder, cmd rueidis.Cacheable) rueidis.Cacheable {
	name := cmd.Commands()[0]
	isScript := name == "EVAL_RO" || name == "EVALSHA_RO"
	if isScript && cmd.Slot()&notForCluster != 0 {
		return rebuildScript(b, cmd.Commands())
	}
	return rueidis.Cacheable(rebuild(b, rueidis.Completed(cmd)))
}

// rebuildScript keeps the mark by which the cache finds a script's one key.
func rebuildScript(b rueidis.Builder, words []string) rueidis.Cacheable {
	if words[0] == "EVAL_RO" {
		return b.EvalRo().Script(words[1]).Numkeys(1).Key(words[3]).Arg(words[4:]...).Cache()
	}
	return b.EvalshaRo().Sha1(words[1]).Numkeys(1).Key(words[3]).Arg(words[4:]...).Cache()
}

func (c cluster) Do(ctx context.Context, cmd rueidis.Completed) rueidis.RedisResult {
	return c.Client.Do(ctx, rebuild(c.B(), cmd))
}

func (c cluster) DoMulti(ctx context.Context, cmds ...rueidis.Completed) []rueidis.RedisResult {
	return c.Client.DoMulti(ctx, rebuildAll(c.B(), cmds)...)
}

func (c cluster) DoCache(ctx context.Context, cmd rueidis.Cacheable, ttl time.Duration) rueidis.RedisResult {
	return c.Client.DoCache(ctx, rebuildCacheable(c.B(), cmd), ttl)
}

func (c cluster) DoMultiCache(ctx context.Context, cmds ...rueidis.CacheableTTL) []rueidis.RedisResult {
	cmds = slices.Clone(cmds)
	for i := range cmds {
		cmds[i].Cmd = rebuildCacheable(c.B(), cmds[i].Cmd)
	}
	return c.Client.DoMultiCache(ctx, cmds...)
}

func (c cluster) DoStream(ctx context.Context, cmd rueidis.Completed) rueidis.RedisResultStream {
	return c.Client.DoStream(ctx, rebuild(c.B(), cmd))
}

func (c cluster) DoMultiStream(ctx context.Context, cmds ...rueidis.Completed) rueidis.MultiRedisResultStream {
	return c.Client.DoMultiStream(ctx, rebuildAll(c.B(), cmds)...)
}

func (c cluster) Receive(ctx context.Context, subscribe rueidis.Completed, fn func(rueidis.PubSubMessage)) error {
	return c.Client.Receive(ctx, rebuild(c.B(), subscribe), fn)
}

func (c cluster) Dedicate() (rueidis.DedicatedClient, func()) {
	conn, release := c.Client.Dedicate()
	return dedicated{conn}, release
}

func (c cluster) Dedicated(fn func(rueidis.DedicatedClient) error) error {
	return c.Client.Dedicated(func(conn rueidis.DedicatedClient) error { return fn(dedicated{conn}) })
}

func (d dedicated) Do(ctx context.Context, cmd rueidis.Completed) rueidis.RedisResult {
	return d.DedicatedClient.Do(ctx, rebuild(d.B(), cmd))
}

func (d dedicated) DoMulti(ctx context.Context, cmds ...rueidis.Completed) []rueidis.RedisResult {
	return d.DedicatedClient.DoMulti(ctx, rebuildAll(d.B(), cmds)...)
}

func (d dedicated) Receive(ctx context.Context, subscribe rueidis.Completed, fn func(rueidis.PubSubMessage)) error {
	return d.DedicatedClient.Receive(ctx, rebuild(d.B(), subscribe), fn)
}
