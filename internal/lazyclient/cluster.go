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

// cluster takes the commands of a builder from before the Cluster was known, at which rueidis
// would panic.
type cluster struct{ rueidis.Client }

type dedicated struct{ rueidis.DedicatedClient }

// fit returns cmd as b would have built it.
func fit(b rueidis.Builder, cmd rueidis.Completed) rueidis.Completed {
	slot := cmd.Slot()
	if slot&notForCluster == 0 {
		return cmd
	}
	switch words := cmd.Commands(); {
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

func fitAll(b rueidis.Builder, cmds []rueidis.Completed) []rueidis.Completed {
	cmds = slices.Clone(cmds)
	for i := range cmds {
		cmds[i] = fit(b, cmds[i])
	}
	return cmds
}

func fitCacheable(b rueidis.Builder, cmd rueidis.Cacheable) rueidis.Cacheable {
	if name := cmd.Commands()[0]; cmd.Slot()&notForCluster != 0 && (name == "EVAL_RO" || name == "EVALSHA_RO") {
		return fitScript(b, cmd.Commands())
	}
	return rueidis.Cacheable(fit(b, rueidis.Completed(cmd)))
}

// fitScript keeps the mark by which the cache finds a script's one key.
func fitScript(b rueidis.Builder, words []string) rueidis.Cacheable {
	if words[0] == "EVAL_RO" {
		return b.EvalRo().Script(words[1]).Numkeys(1).Key(words[3]).Arg(words[4:]...).Cache()
	}
	return b.EvalshaRo().Sha1(words[1]).Numkeys(1).Key(words[3]).Arg(words[4:]...).Cache()
}

func (c cluster) Do(ctx context.Context, cmd rueidis.Completed) rueidis.RedisResult {
	return c.Client.Do(ctx, fit(c.B(), cmd))
}

func (c cluster) DoMulti(ctx context.Context, cmds ...rueidis.Completed) []rueidis.RedisResult {
	return c.Client.DoMulti(ctx, fitAll(c.B(), cmds)...)
}

func (c cluster) DoCache(ctx context.Context, cmd rueidis.Cacheable, ttl time.Duration) rueidis.RedisResult {
	return c.Client.DoCache(ctx, fitCacheable(c.B(), cmd), ttl)
}

func (c cluster) DoMultiCache(ctx context.Context, cmds ...rueidis.CacheableTTL) []rueidis.RedisResult {
	cmds = slices.Clone(cmds)
	for i := range cmds {
		cmds[i].Cmd = fitCacheable(c.B(), cmds[i].Cmd)
	}
	return c.Client.DoMultiCache(ctx, cmds...)
}

func (c cluster) DoStream(ctx context.Context, cmd rueidis.Completed) rueidis.RedisResultStream {
	return c.Client.DoStream(ctx, fit(c.B(), cmd))
}

func (c cluster) DoMultiStream(ctx context.Context, cmds ...rueidis.Completed) rueidis.MultiRedisResultStream {
	return c.Client.DoMultiStream(ctx, fitAll(c.B(), cmds)...)
}

func (c cluster) Receive(ctx context.Context, subscribe rueidis.Completed, fn func(rueidis.PubSubMessage)) error {
	return c.Client.Receive(ctx, fit(c.B(), subscribe), fn)
}

func (c cluster) Dedicate() (rueidis.DedicatedClient, func()) {
	conn, release := c.Client.Dedicate()
	return dedicated{conn}, release
}

func (c cluster) Dedicated(fn func(rueidis.DedicatedClient) error) error {
	return c.Client.Dedicated(func(conn rueidis.DedicatedClient) error { return fn(dedicated{conn}) })
}

func (d dedicated) Do(ctx context.Context, cmd rueidis.Completed) rueidis.RedisResult {
	return d.DedicatedClient.Do(ctx, fit(d.B(), cmd))
}

func (d dedicated) DoMulti(ctx context.Context, cmds ...rueidis.Completed) []rueidis.RedisResult {
	return d.DedicatedClient.DoMulti(ctx, fitAll(d.B(), cmds)...)
}

func (d dedicated) Receive(ctx context.Context, subscribe rueidis.Completed, fn func(rueidis.PubSubMessage)) error {
	return d.DedicatedClient.Receive(ctx, fit(d.B(), subscribe), fn)
}
