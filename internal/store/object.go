package store

import (
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/redis/rueidis"

	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/hub"
	"github.com/rcoord/rcoord/internal/keys"
	"github.com/rcoord/rcoord/internal/script"
)

// MaxCount is the largest number that Lua holds exactly.
const MaxCount = 1<<53 - 1

// cacheFor bounds how stale a cached read can be when its invalidation is lost, as happens
// on a silent link or when a slot moves.
const cacheFor = time.Second

// Object is a name, held in the way of one kind.
type Object struct {
	*Kind
	Key    string
	runner *script.Runner
}

// Open returns the Object at a main key. It does no I/O.
func Open(runner *script.Runner, kind *Kind, key string) Object {
	return Object{Kind: kind, Key: key, runner: runner}
}

// keys returns the keys that prelude.lua expects. They are made for each call, and from one
// string, rather than kept: a client may hold very many locks.
func (o Object) keys(more ...string) []string {
	stem := keys.Stem(o.Key)
	var b strings.Builder
	b.Grow(3 * (len(stem) + len(o.family) + len("-queue")))
	all := make([]string, 1, 4+len(o.extra)+len(more)+1)
	all[0] = o.Key
	for _, role := range [...]string{"-queue", "-alive", "-marks"} {
		start := b.Len()
		b.WriteString(stem)
		b.WriteString(o.family)
		b.WriteString(role)
		all = append(all, b.String()[start:])
	}
	for _, role := range o.extra {
		all = append(all, stem+role)
	}
	return append(all, more...)
}

func (o Object) once(ctx context.Context, c script.Call) (script.Reply, error) {
	return o.runner.Once(ctx, keys.Stem(o.Key), c)
}

// Strangers returns what to listen to for the doings of those who send no grant. Any Message
// from it is worth a look, and so is an Up whose payload is not "1".
func (o Object) Strangers(mode script.Mode) hub.Target {
	if o.channel == "" {
		return hub.Target{Kind: hub.EagerKey, Name: o.Key, Probe: keyExists}
	}
	return Channel(mode, keys.Redisson(o.channel, o.Key))
}

// Channel returns the target for a channel that scripts publish on.
func Channel(mode script.Mode, name string) hub.Target {
	if mode == script.Sharded {
		return hub.Target{Kind: hub.Shard, Name: name}
	}
	return hub.Target{Kind: hub.Channel, Name: name}
}

// Holders returns the target whose answer changes when a lock changes hands.
func (o Object) Holders() hub.Target { return hub.Target{Kind: hub.Key, Name: o.Key, Probe: o.intact} }

// cached reads through rueidis's client-side cache. A key that is missing gives a nil message;
// ok is false if the key is of another type.
func (o Object) cached(ctx context.Context, cmd rueidis.Cacheable) (msg rueidis.RedisMessage, ok bool, err error) {
	limit, cancel := context.WithTimeout(ctx, script.Patience) // rueidis retries reads for ever.
	defer cancel()
	msg, err = o.runner.Redis().DoCache(limit, cmd, cacheFor).ToMessage()
	switch {
	case err == nil || rueidis.IsRedisNil(err):
		return msg, true, nil
	case ctx.Err() != nil:
		return msg, false, errs.Unanswered(ctx)
	case strings.HasPrefix(err.Error(), "WRONGTYPE"):
		return msg, false, nil
	}
	return msg, false, script.Explain(err)
}

// CachedExists reports whether the main key exists, from the client-side cache.
func (o Object) CachedExists(ctx context.Context) (bool, error) {
	msg, _, err := o.cached(ctx, o.runner.Redis().B().Type().Key(o.Key).Cache())
	if err != nil {
		return false, err
	}
	form, err := msg.ToString()
	return err == nil && form != "none", err
}

func millis(d time.Duration) string { return strconv.FormatInt(d.Milliseconds(), 10) }

func itoa(n int64) string { return strconv.FormatInt(n, 10) }

// number returns a script's integer reply.
func number(reply script.Reply, err error) (int64, error) {
	if err != nil {
		return 0, err
	}
	return reply.AsInt64()
}

// CheckCount returns an ErrInvalid, naming the argument, unless n is from least to MaxCount.
func CheckCount(argument string, n, least int64) error {
	if n < least || n > MaxCount {
		return errs.Invalid("%s is %d; it must be from %d to 2^53-1", argument, n, least)
	}
	return nil
}
