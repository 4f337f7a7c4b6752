package store

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/rcoord/rcoord/internal/hub"
	"github.com/rcoord/rcoord/internal/keys"
	"github.com/rcoord/rcoord/internal/script"
)

var (
	changeCounter = Counter.script("counter", "lib/queue", "lib/once")
	readCounter   = Counter.script("value")
	changeLatch   = Latch.script("latch", "lib/queue", "lib/once")
	readLatch     = Latch.script("round", "lib/queue")
)

// ChangeCounter runs one of the verbs of ops/counter.lua.
func (o Object) ChangeCounter(ctx context.Context, verb string, n int64) (int64, error) {
	call := script.Call{Script: changeCounter, Keys: o.keys(), Args: []string{verb, itoa(n)}, Acked: true}
	return number(o.once(ctx, call))
}

// ReadCounter returns a counter's value.
func (o Object) ReadCounter(ctx context.Context) (int64, error) {
	return number(o.runner.Run(ctx, script.Call{Script: readCounter, Keys: o.keys()}))
}

// CachedNumber returns a counter's or latch's number from the client-side cache. If the key
// holds anything else it leaves the explaining to uncached.
func (o Object) CachedNumber(ctx context.Context, uncached func(context.Context) (int64, error)) (int64, error) {
	msg, ok, err := o.cached(ctx, o.runner.Redis().B().Get().Key(o.Key).Cache())
	if err != nil || ok && msg.IsNil() {
		return 0, err
	}
	if n, err := msg.AsInt64(); ok && err == nil {
		return n, nil
	}
	return uncached(ctx)
}

// ChangeLatch runs one of the verbs of ops/latch.lua, and reports whether it changed the latch.
func (o Object) ChangeLatch(ctx context.Context, verb, operand string, ttl time.Duration) (bool, error) {
	call := script.Call{Script: changeLatch, Keys: o.keys(), Args: []string{verb, operand, millis(ttl)}, Acked: true}
	n, err := number(o.once(ctx, call))
	return n == 1, err
}

// Round is one arming of a latch.
type Round struct {
	Number  int64  // 0 if the latch has not been set
	Count   int64  // the latch's, now
	Outcome string // see kinds/latch.lua; empty while the round runs
}

// ReadLatch describes the given round, or the latest for 0.
func (o Object) ReadLatch(ctx context.Context, round int64) (Round, error) {
	reply, err := o.runner.Run(ctx, script.Call{Script: readLatch, Keys: o.keys(), Args: []string{itoa(round)}})
	if err != nil {
		return Round{}, err
	}
	fields, err := reply.AsStrSlice()
	if err != nil || len(fields) != 3 {
		return Round{}, fmt.Errorf("unexpected reply about a latch: %s", reply.String())
	}
	r := Round{Outcome: fields[2]}
	r.Count, _ = strconv.ParseInt(fields[0], 10, 64)
	r.Number, _ = strconv.ParseInt(fields[1], 10, 64)
	return r, nil
}

// LatchChannel returns Redisson's channel for a latch: 0 means zero, 1 set or deleted.
//
// It reports false if the channel is not to be believed. On a Cluster, braces in the name can put
// it on another node than the key, where news of an earlier round may arrive late. Java cannot
// use such a latch either.
func (o Object) LatchChannel(ctx context.Context) (hub.Target, bool) {
	mode, err := o.runner.Mode(ctx, o.Key)
	channel := "redisson_countdownlatch__channel__{" + o.Key + "}"
	return Channel(mode, channel), err == nil && (mode == script.Single || keys.Slot(channel) == keys.Slot(o.Key))
}
