package store

import (
	"time"

	"github.com/rcoord/rcoord/internal/keys"
)

// Claim is one owner's part in an object, whether the owner waits or holds. The reply to each of its
// requests is negative if the claim is not held.
type Claim struct {
	Object
	// Owner is <client uuid>:<number>:<label>, and is never used twice.
	Owner string
	// Weight is the number of permits. For a lock it is 0, or 1 for a reader.
	Weight int64
}

// args returns the arguments that name the claim, followed by more.
func (c Claim) args(more ...string) []string {
	args := make([]string, 0, 2+len(more))
	args = append(args, c.Owner, itoa(c.Weight))
	return append(args, more...)
}

// Renew raises the hold's TTL and sets its hold count. With a ttl of 0 it only checks the hold.
// The reply is the TTL that the hold then has.
func (c Claim) Renew(ttl time.Duration, count int64) Request {
	r := Request{Script: c.holds.renew, Args: c.args(millis(ttl), itoa(count)), Acked: ttl > 0}
	if c.oneKey {
		r.Keys = []string{c.Key} // A script with one key keeps working while its slot migrates.
	} else {
		r.Keys = c.keys()
	}
	return r
}

// Release ends the hold.
func (c Claim) Release() Request {
	return Request{Script: c.holds.release, Keys: c.keys(), Args: c.args(), KeyAlone: c.oneKey}
}

// Extend sets the hold's TTL, which is the reply.
func (c Claim) Extend(ttl time.Duration) Request {
	return c.change(c.holds.extend, c.args(millis(ttl))...)
}

// Rename gives an exclusive hold to another owner, for ttl. The reply is the TTL that it then has.
func (c Claim) Rename(owner string, ttl time.Duration, acked bool) Request {
	return Request{
		Script:   c.holds.rename,
		Keys:     c.keys(),
		Args:     c.args(owner, millis(ttl)),
		KeyAlone: c.oneKey,
		Acked:    acked,
	}
}

// FenceExpiry says what becomes of a fence counter when a token is drawn.
type FenceExpiry struct {
	// TTL is 0 to keep the counter for ever.
	TTL time.Duration
	// SparePermanent means that a counter which exists without a TTL is not given one.
	SparePermanent bool
}

// Fence draws a token.
//
// The counter is Redisson's, unless that is in another slot or ownCounter is set. If clients choose
// different counters, their tokens still rise, because no token is below the server's clock.
func (c Claim) Fence(expiry FenceExpiry, ownCounter bool) Request {
	counter := keys.Redisson("redisson_lock_token", c.Key)
	if ownCounter || keys.Slot(counter) != keys.Slot(c.Key) {
		counter = keys.Stem(c.Key) + "fence"
	}
	return Request{
		Script: c.holds.fence,
		Keys:   c.keys(counter),
		Args:   c.args(millis(expiry.TTL), flag(expiry.SparePermanent)),
		Acked:  true,
	}
}

// Tombstone sets the owner's tombstone, so that Redis refuses the requests that would make it a holder.
func (c Claim) Tombstone() Request { return c.Step(Move{Verb: Tombstone, Owner: c.Owner}) }
