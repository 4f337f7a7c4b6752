package store

import (
	"time"

	"github.com/rcoord/rcoord/internal/keys"
)

var (
	inspect = newScript("inspect", read("lib/prelude", "lib/queue", "ops/inspect")...)
	force   = Lock.script("force", "lib/queue", "lib/dedupe")
)

// Report describes whatever is at a name.
type Report struct {
	// Form is none, lock (a hash), string, readers, semaphore, counter, latch, once, rate limiter,
	// window limiter, or the Redis type of something else.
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
func (o Object) lockKeys() []string { return Object{Lock, o.Key}.keys(keys.Stem(o.Key) + "meta") }

// Inspect describes the name, whatever kind it is in use by. client is the asker's id.
func (o Object) Inspect(client string) Request {
	all := o.lockKeys()
	for _, kind := range []*Kind{Semaphore, Counter, Latch, Once} {
		all = append(all, Object{kind, o.Key}.keys()[1:3]...)
	}
	stamped := "0"
	if o.Kind == Timestamp {
		stamped = "1"
	}
	return Request{Script: inspect, Keys: all, Args: []string{client, stamped}}
}

// Report reads the reply to Inspect.
func (v Value) Report() (Report, error) {
	f := v.Items
	if len(f) != 8 {
		return Report{}, v.unexpected("inspect")
	}
	return Report{
		Form: f[0].Text, Holder: withoutToken(f[1].Text), TTL: f[2].Millis(), Value: f[3].Number(), Limit: f[4].Number(),
		Holders: int(f[5].Number()), Waiters: int(f[6].Number()), Ahead: int(f[7].Number()),
	}, nil
}

// ForceUnlock frees a lock of any form. The reply is 1 if it was held.
func (o Object) ForceUnlock() Request {
	return Request{Script: force, Keys: o.lockKeys(), NotIdempotent: true}
}
