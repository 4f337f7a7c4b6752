package harness

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidishook"
)

// Flavour is how the rueidis clients under test are set up.
type Flavour struct {
	RESP2    bool // which rules out caching too
	NoCache  bool
	Hook     bool // wrapped by rueidishook
	Replicas bool // read-only commands go to replicas
}

func parseFlavour(list string) (Flavour, error) {
	var f Flavour
	fields := map[string]*bool{"resp2": &f.RESP2, "nocache": &f.NoCache, "hook": &f.Hook, "replicas": &f.Replicas}
	for name := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == ',' }) {
		if fields[name] == nil {
			return f, fmt.Errorf("RCOORD_FLAVOUR has %q: want any of resp2, nocache, hook, replicas", name)
		}
		*fields[name] = true
	}
	return f, nil
}

// endpoint is all that a process needs to connect to a Deployment.
type endpoint struct {
	URL      string
	Flavour  Flavour
	CertFile string
	Replicas []string // of a standalone primary, which rueidis does not discover
}

// Tweak changes a rueidis client's options before it connects.
type Tweak func(*rueidis.ClientOption)

func (e endpoint) connect(tweaks ...Tweak) (rueidis.Client, error) {
	option, err := rueidis.ParseURL(e.URL)
	if err != nil {
		return nil, err
	}
	if e.CertFile != "" {
		if option.TLSConfig, err = trust(e.CertFile); err != nil {
			return nil, err
		}
		option.Sentinel.TLSConfig = option.TLSConfig
	}
	shrink(&option)
	option.AlwaysRESP2 = e.Flavour.RESP2
	option.DisableCache = e.Flavour.RESP2 || e.Flavour.NoCache
	if e.Flavour.Replicas {
		option.SendToReplicas = func(cmd rueidis.Completed) bool { return cmd.IsReadOnly() }
		option.Standalone.ReplicaAddress = e.Replicas
	}
	for _, tweak := range tweaks {
		tweak(&option)
	}
	rdb, err := rueidis.NewClient(option)
	if err == nil && e.Flavour.Hook {
		rdb = rueidishook.WithHook(rdb, passThrough{})
	}
	return rdb, err
}

// shrink saves each connection a megabyte, and a queue made for a thousand callers, which the
// race detector would multiply.
func shrink(option *rueidis.ClientOption) {
	option.RingScaleEachConn = 7
	option.ReadBufferEachConn, option.WriteBufferEachConn = 16<<10, 16<<10
}

// passThrough is a hook that changes nothing: what is under test is the wrapper around the client.
type passThrough struct{}

func (passThrough) Do(c rueidis.Client, ctx context.Context, cmd rueidis.Completed) rueidis.RedisResult {
	return c.Do(ctx, cmd)
}

func (passThrough) DoMulti(c rueidis.Client, ctx context.Context, cmds ...rueidis.Completed) []rueidis.RedisResult {
	return c.DoMulti(ctx, cmds...)
}

func (passThrough) DoCache(c rueidis.Client, ctx context.Context, cmd rueidis.Cacheable, ttl time.Duration) rueidis.RedisResult {
	return c.DoCache(ctx, cmd, ttl)
}

func (passThrough) DoMultiCache(c rueidis.Client, ctx context.Context, cmds ...rueidis.CacheableTTL) []rueidis.RedisResult {
	return c.DoMultiCache(ctx, cmds...)
}

func (passThrough) Receive(c rueidis.Client, ctx context.Context, cmd rueidis.Completed, fn func(rueidis.PubSubMessage)) error {
	return c.Receive(ctx, cmd, fn)
}

func (passThrough) DoStream(c rueidis.Client, ctx context.Context, cmd rueidis.Completed) rueidis.RedisResultStream {
	return c.DoStream(ctx, cmd)
}

func (passThrough) DoMultiStream(c rueidis.Client, ctx context.Context, cmds ...rueidis.Completed) rueidis.MultiRedisResultStream {
	return c.DoMultiStream(ctx, cmds...)
}
