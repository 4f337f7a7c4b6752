package store

import (
	"time"

	"github.com/rcoord/rcoord/internal/keys"
)

var (
	changeCounter = Counter.script("counter", "lib/queue", "lib/dedupe")
	readCounter   = Counter.script("value")
	changeLatch   = Latch.script("latch", "lib/queue", "lib/dedupe")
	readLatch     = Latch.script("round", "lib/queue")
	available     = Semaphore.script("available")
	setLimit      = Semaphore.script("setlimit", "lib/queue", "lib/dedupe")
)

func (o Object) change(script *Script, args ...string) Request {
	return Request{Script: script, Keys: o.keys(), Args: args, Acked: true, NotIdempotent: true}
}

// ChangeCounter runs one of the verbs of ops/counter.lua.
func (o Object) ChangeCounter(verb string, n int64) Request {
	return o.change(changeCounter, verb, itoa(n))
}

// ReadCounter asks for a counter's value.
func (o Object) ReadCounter() Request { return Request{Script: readCounter, Keys: o.keys()} }

// Available asks for a semaphore's limit less the permits held.
func (o Object) Available(limit int64) Request {
	return Request{Script: available, Keys: []string{o.Key}, Args: []string{itoa(limit)}}
}

// SetLimit sets a semaphore's limit for all clients.
func (o Object) SetLimit(limit int64) Request { return o.change(setLimit, itoa(limit)) }

// ChangeLatch runs one of the verbs of ops/latch.lua.
func (o Object) ChangeLatch(verb, operand string, ttl time.Duration) Request {
	return o.change(changeLatch, verb, operand, millis(ttl))
}

// LatchEffect is what a request did to a latch.
type LatchEffect int64

// The effects.
const (
	LatchNotSet    LatchEffect = -1 // there was no count to report to
	LatchUnchanged LatchEffect = 0
	LatchChanged   LatchEffect = 1
)

// LatchChange reads the reply to ChangeLatch: its effect, and the latest round afterwards.
func (v Value) LatchChange() (LatchEffect, Round, error) {
	if len(v.Items) != 1+roundFields {
		return LatchUnchanged, Round{}, v.unexpected("latch")
	}
	return LatchEffect(v.Items[0].Number()), roundOf(v.Items[1:]), nil
}

// Round is one arming of a latch.
type Round struct {
	Number  int64  // 0 if the latch is not set
	Count   int64  // the latch's, now
	Outcome string // see kinds/latch.lua
	Latest  int64  // the number of the latest round that Redis has a record of, or 0
}

// Some of a Round's outcomes.
const (
	RoundRunning  = ""
	RoundZero     = "zero"
	RoundExpired  = "expired"
	RoundDeleted  = "deleted"
	RoundVanished = "vanished" // its key went, as it does when Java counts down to zero
	RoundLost     = "lost"     // Redis has no record of it
)

// Running reports whether the round has begun and not ended.
func (r Round) Running() bool { return r.Number != 0 && r.Outcome == RoundRunning }

// ReadLatch asks about the given round, or the latest for 0.
func (o Object) ReadLatch(round int64) Request {
	return Request{Script: readLatch, Keys: o.keys(), Args: []string{itoa(round)}}
}

// Round reads the reply to ReadLatch.
func (v Value) Round() (Round, error) {
	if len(v.Items) != roundFields {
		return Round{}, v.unexpected("round")
	}
	return roundOf(v.Items), nil
}

const roundFields = 4

func roundOf(fields []Value) Round {
	return Round{Count: fields[0].Number(), Number: fields[1].Number(), Outcome: fields[2].Text, Latest: fields[3].Number()}
}

// MetaKey returns the key of the object's meta hash.
func (o Object) MetaKey() string { return keys.Stem(o.Key) + "meta" }
