package store

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/rcoord/rcoord/internal/keys"
	"github.com/rcoord/rcoord/internal/script"
)

var (
	inspect = script.New("inspect", read("lib/prelude", "lib/queue", "ops/inspect")...)
	force   = Lock.script("force", "lib/queue", "lib/once")
)

// Report describes whatever is at a name.
type Report struct {
	// Form is none, lock (a hash), string, readers, semaphore, counter, latch, or the Redis
	// type of something else.
	Form    string
	Holder  string        // of several, the one whose lease ends last
	TTL     time.Duration // negative if there is none
	Value   int64         // the permits held, or a counter's or latch's number
	Limit   int64
	Holders int
	Waiters int
	Ahead   int // the tickets before the asking client's first, or -1
}

// lockKeys returns the lock's keys and the meta hash, whatever the object's kind.
func (o Object) lockKeys() []string {
	return Open(o.runner, Lock, o.Key).keys(keys.Stem(o.Key) + "meta")
}

// Inspect describes the name, whatever kind it is in use by. client is the asker's id.
func (o Object) Inspect(ctx context.Context, client string) (Report, error) {
	all := o.lockKeys()
	for _, kind := range []*Kind{Semaphore, Counter, Latch} {
		all = append(all, Open(o.runner, kind, o.Key).keys()[1:3]...)
	}
	stamped := "0"
	if o.Kind == Timestamp {
		stamped = "1"
	}
	reply, err := o.runner.Run(ctx, script.Call{Script: inspect, Keys: all, Args: []string{client, stamped}})
	if err != nil {
		return Report{}, err
	}
	fields, err := reply.AsStrSlice()
	if err != nil || len(fields) != 8 {
		return Report{}, fmt.Errorf("unexpected reply to an inspection: %s", reply.String())
	}
	at := func(i int) int64 {
		n, _ := strconv.ParseInt(fields[i], 10, 64)
		return n
	}
	return Report{
		Form: fields[0], Holder: fields[1], TTL: time.Duration(at(2)) * time.Millisecond,
		Value: at(3), Limit: at(4), Holders: int(at(5)), Waiters: int(at(6)), Ahead: int(at(7)),
	}, nil
}

// ForceUnlock frees a lock of any form, and reports whether it was held.
func (o Object) ForceUnlock(ctx context.Context) (bool, error) {
	n, err := number(o.once(ctx, script.Call{Script: force, Keys: o.lockKeys()}))
	return n == 1, err
}
