package store

import (
	"slices"
	"time"

	"github.com/rcoord/rcoord/internal/keys"
)

const readersMarker = "rcoord:readers"

var (
	lockLua = kindLua{
		sources:   read("lib/shares", "lib/yield", "kinds/lock"),
		fastPaths: []string{"step", "release", "renew"},
	}
	stringLockSources = read("lib/shares", "lib/yield", "kinds/setnx")
	setNXLua          = kindLua{sources: slices.Concat([]string{"local STAMPED = false"}, stringLockSources)}
	timestampLua      = kindLua{sources: slices.Concat([]string{"local STAMPED = true"}, stringLockSources)}

	downgrade = lockLua.script("downgrade", "lib/queue")
	force     = lockLua.script("force", "lib/queue", "lib/dedupe")
	wanted    = newScript("wanted", read("lib/prelude", "lib/queue", "ops/wanted")...)
)

// asLock returns the Lock that has the object's main key.
func (o Object) asLock() Object { return Object{Kind: Lock, Key: o.Key} }

// ForceUnlock frees a lock of any form. The reply is 1 if it was held.
func (o Object) ForceUnlock() Request {
	return Request{Script: force, Keys: o.asLock().keys(o.MetaKey()), NotIdempotent: true}
}

// HasForeignFields is the reply to a Downgrade of a hash in which another program has put fields.
const HasForeignFields = -2

// Downgrade turns an exclusive hold on a Lock into a hold of the given reader. The new hold lasts for
// ttl or, if that is 0, for the time that the old one has left. The reply is the reader's TTL.
func (c Claim) Downgrade(reader string, ttl time.Duration) Request {
	return Request{
		Script: downgrade,
		Keys:   c.keys(keys.Stem(c.Key) + "downgrade"),
		Args:   c.args(reader, millis(ttl)),
		Acked:  true,
	}
}

// Wanted asks whether anybody waits for a lock that has been held for at least age. The reply is 1 or 0.
func (c Claim) Wanted(age time.Duration) Request {
	return Request{Script: wanted, Keys: c.asLock().keys(), Args: c.args(millis(age))}
}

// Arrivals returns the target that is touched when somebody waits for a lock of the object's kind.
// Its answer is 0 if nobody does.
func (o Object) Arrivals() Target {
	role := "lock-marks"
	if o.Kind == Lock {
		role = "lock-alive"
	}
	return Target{Kind: EagerKey, Name: keys.Stem(o.Key) + role, Probe: keyExists}
}
