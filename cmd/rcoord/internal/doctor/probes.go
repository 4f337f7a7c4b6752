package doctor

import (
	"context"
	_ "embed"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/redis/rueidis"

	"github.com/rcoord/rcoord/cmd/rcoord/internal/survey"
	"github.com/rcoord/rcoord/internal/store"
	"github.com/rcoord/rcoord/internal/task"
	"github.com/rcoord/rcoord/rlock"
)

//go:embed acl.lua
var aclScript string

// lookAgain is the pause between looks for news that should be on its way.
const lookAgain = 20 * time.Millisecond

var scratchTTL = strconv.FormatInt(patience.Milliseconds(), 10)

func says(err error, text string) bool { return err != nil && strings.Contains(err.Error(), text) }

// isKeyDenied reports whether the ACL refused a key, as opposed to a command.
func isKeyDenied(err error) bool { return says(err, "NOPERM") && says(err, " to access ") }

// underPrefix is the ACL pattern for the prefix's keys or channels.
func (e *exam) underPrefix() string { return survey.Quote(e.prefix) + "*" }

func (e *exam) scripting(ctx context.Context) Finding {
	const body = "return 1"
	const sha = "e0e1f9fabfc9d4800c877a703b823ac0578ff8db"
	b := e.rdb.B()
	key := e.scratch("") // Some services refuse a script without a key.
	found := fine("EVAL and EVALSHA work")
	eval := b.Eval().Script(body).Numkeys(1).Key(key).Build()
	evalsha := b.Evalsha().Sha1(sha).Numkeys(1).Key(key).Build()
	for _, reply := range e.rdb.DoMulti(ctx, eval, evalsha) {
		err := reply.Error()
		switch {
		case isKeyDenied(err):
			found = Finding{Verdict: Warn, Detail: "not checked: " + err.Error(), Fix: "mend acl first"}
		case says(err, "NOPERM"):
			return Finding{Verdict: Fail, Detail: err.Error(), Fix: e.grant("+eval +evalsha")}
		case err != nil:
			return Finding{Verdict: Fail, Detail: err.Error(), Fix: "use a server that runs Lua scripts, and remove any rename-command for EVAL or EVALSHA"}
		}
	}
	return found
}

func (e *exam) acl(ctx context.Context) Finding {
	eval := e.rdb.B().Eval().Script(aclScript).Numkeys(2).Key(e.scratch("acl"), e.scratch("absent")).Arg(scratchTTL)
	lists, err := e.rdb.Do(ctx, eval.Build()).ToArray()
	var refused, unknown []string
	if len(lists) == 2 {
		refused, _ = lists[0].AsStrSlice()
		unknown, _ = lists[1].AsStrSlice()
	}
	switch {
	case isKeyDenied(err):
		return Finding{
			Verdict: Fail, Detail: "user " + e.User + " may not use all keys that match " + e.underPrefix(),
			Fix: "pass the --prefix that the user is limited to, or " + e.grant("~"+e.underPrefix()),
		}
	case err != nil:
		return Finding{Verdict: Warn, Detail: "not checked: " + err.Error(), Fix: "mend scripting first"}
	case len(unknown) > 0:
		return Finding{
			Verdict: Fail, Detail: "the server's scripts cannot call " + strings.ToUpper(strings.Join(unknown, ", ")),
			Fix: "use Redis 6.2 or later, or Valkey, and remove any rename-command for these",
		}
	case len(refused) > 0:
		return Finding{
			Verdict: Fail, Detail: "user " + e.User + " may not run " + strings.ToUpper(strings.Join(refused, ", ")),
			Fix: e.grant("+" + strings.Join(refused, " +")),
		}
	}
	return fine("user %s has the commands that the scripts need, on keys that match %s", e.User, e.underPrefix())
}

func (e *exam) locking(ctx context.Context) Finding {
	err := rlock.New(e.Client, e.name, rlock.WithWatchdogTTL(2*patience)).TryDo(ctx, func(context.Context) error { return nil })
	if err == nil {
		return fine("a lock was taken and released")
	}
	found := Finding{Verdict: Fail, Detail: plain(err), Fix: mendOthers}
	for code, fix := range map[string]string{
		"OOM ":        "free memory, or raise maxmemory",
		"NOREPLICAS ": "bring the replicas back, or lower min-replicas-to-write",
		"MISCONF ":    "the server cannot save to disk: see its log",
		"READONLY ":   "connect to the primary",
	} {
		if says(err, code) {
			found.Fix = fix
		}
	}
	return found
}

func (e *exam) pubsub(ctx context.Context) Finding {
	const effect = "waiters cannot be told that it is their turn: "
	err := e.echo(ctx)
	switch {
	case err == nil:
		return fine("a message came back on a channel that matches %s", e.underPrefix())
	case says(err, "NOPERM"):
		return Finding{Verdict: Fail, Detail: effect + err.Error(), Fix: e.grant("+@pubsub &" + e.underPrefix())}
	}
	return Finding{Verdict: Fail, Detail: effect + err.Error(), Fix: "connect directly, or through a proxy that carries SUBSCRIBE and PUBLISH"}
}

// echo publishes until a message comes back, in the way that grants travel on this topology.
func (e *exam) echo(ctx context.Context) error {
	b := e.rdb.B()
	channel := e.scratch("echo")
	// The client learns how messages travel when it sends its first request.
	if _, err := e.core.Do(ctx, store.Request{Keys: []string{channel}, Args: []string{"PING"}}); err != nil {
		return err
	}
	subscribe := b.Subscribe().Channel(channel).Build().SetSlot(channel)
	verb := "PUBLISH"
	if e.core.Mode() == store.Sharded {
		subscribe = b.Ssubscribe().Channel(channel).Build()
		verb = "SPUBLISH"
	}
	heard := errors.New("heard")
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	go func() {
		err := e.rdb.Receive(ctx, subscribe, func(rueidis.PubSubMessage) { end(heard) })
		end(err)
	}()
	for task.Sleep(ctx, lookAgain) {
		if err := e.rdb.Do(ctx, b.Arbitrary(verb).Keys(channel).Args("1").Build()).Error(); err != nil {
			end(err)
		}
	}
	switch err := context.Cause(ctx); {
	case errors.Is(err, heard):
		return nil
	case errors.Is(err, context.DeadlineExceeded):
		return errors.New("a published message did not arrive")
	default:
		return err
	}
}

func (e *exam) tracking(ctx context.Context) Finding {
	const effect = "; a removed key is noticed only at the next renewal, and waiting behind other libraries polls"
	switch {
	case e.TrackingRefused:
		return Finding{
			Verdict: Fail, Detail: "the server refuses RESP3 or CLIENT TRACKING, so this URL does not connect",
			Fix: "add ?protocol=2 to the URL, or " + e.grant("+client|tracking +client|caching +multi +exec"),
		}
	case e.Untracked:
		return Finding{Verdict: Warn, Detail: "off in the URL" + effect, Fix: "remove protocol=2 and client_cache=0 from the URL, if the server has CLIENT TRACKING"}
	}
	if err := e.invalidate(ctx); err != nil {
		return Finding{Verdict: Warn, Detail: err.Error() + effect, Fix: "mend the other failures first, then " + e.grant("+client|caching +multi +exec")}
	}
	return fine("a change to a cached key was reported")
}

// invalidate caches a key's absence, creates it, and waits until the cache has been told.
func (e *exam) invalidate(ctx context.Context) error {
	b := e.rdb.B()
	key := e.scratch("cached")
	read := func() error { return e.rdb.DoCache(ctx, b.Get().Key(key).Cache(), time.Minute).Error() }
	if err := read(); !rueidis.IsRedisNil(err) {
		return err
	}
	if err := e.rdb.Do(ctx, b.Set().Key(key).Value("x").Px(patience).Build()).Error(); err != nil {
		return err
	}
	defer e.rdb.Do(ctx, b.Del().Key(key).Build())
	for task.Sleep(ctx, lookAgain) {
		if err := read(); !rueidis.IsRedisNil(err) {
			return err
		}
	}
	return errors.New("a change to a cached key was not reported")
}
