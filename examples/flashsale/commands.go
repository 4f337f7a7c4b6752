//revive:disable:context-as-argument rueidishook.Hook takes the client first.

package main

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/redis/rueidis"
)

// commandCounter is a rueidishook.Hook that counts the commands a process sends. A script is
// one command. The server's own count would include whatever else uses that server.
type commandCounter struct{ atomic.Int64 }

func (c *commandCounter) Do(rdb rueidis.Client, ctx context.Context, cmd rueidis.Completed) rueidis.RedisResult {
	c.Add(1)
	return rdb.Do(ctx, cmd)
}

func (c *commandCounter) DoMulti(rdb rueidis.Client, ctx context.Context, cmds ...rueidis.Completed) []rueidis.RedisResult {
	c.Add(int64(len(cmds)))
	return rdb.DoMulti(ctx, cmds...)
}

func (c *commandCounter) DoCache(rdb rueidis.Client, ctx context.Context, cmd rueidis.Cacheable, ttl time.Duration) rueidis.RedisResult {
	c.Add(1)
	return rdb.DoCache(ctx, cmd, ttl)
}

func (c *commandCounter) DoMultiCache(rdb rueidis.Client, ctx context.Context, cmds ...rueidis.CacheableTTL) []rueidis.RedisResult {
	c.Add(int64(len(cmds)))
	return rdb.DoMultiCache(ctx, cmds...)
}

func (c *commandCounter) Receive(rdb rueidis.Client, ctx context.Context, subscribe rueidis.Completed, fn func(rueidis.PubSubMessage)) error {
	c.Add(1)
	return rdb.Receive(ctx, subscribe, fn)
}

func (c *commandCounter) DoStream(rdb rueidis.Client, ctx context.Context, cmd rueidis.Completed) rueidis.RedisResultStream {
	c.Add(1)
	return rdb.DoStream(ctx, cmd)
}

func (c *commandCounter) DoMultiStream(rdb rueidis.Client, ctx context.Context, cmds ...rueidis.Completed) rueidis.MultiRedisResultStream {
	c.Add(int64(len(cmds)))
	return rdb.DoMultiStream(ctx, cmds...)
}
