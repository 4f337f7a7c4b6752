package store

import (
	"context"
	"strings"
	"time"

	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/hub"
	"github.com/rcoord/rcoord/internal/keys"
	"github.com/rcoord/rcoord/internal/script"
)

// Claim is one owner's stake in an object, wanted or held.
type Claim struct {
	Object
	// Owner is <client uuid>:<number>:<label>, and is never used twice.
	Owner string
	// Weight is the number of permits. For a lock it is 0, or 1 for a reader.
	Weight int64
}

// Validity says that a hold lasts for at least TTL from Since.
type Validity struct {
	Since time.Time
	TTL   time.Duration
}

// Label returns the label in an owner, and false if the owner is not one of ours.
func Label(owner string) (string, bool) {
	parts := strings.SplitN(owner, ":", 3)
	if len(parts) < 3 || len(parts[0]) != 36 || parts[1] == "" || strings.Trim(parts[1], "0123456789") != "" {
		return "", false
	}
	return parts[2], true
}

func (c Claim) args(more ...string) []string {
	return append(append(make([]string, 0, 2+len(more)), c.Owner, itoa(c.Weight)), more...)
}

// held returns a script's reply, or ErrLost if that says that the claim is not held.
func held(reply script.Reply, err error) (int64, error) {
	n, err := number(reply, err)
	if n < 0 {
		return 0, errs.ErrLost
	}
	return n, err
}

func validity(reply script.Reply, err error) (Validity, error) {
	ms, err := held(reply, err)
	return Validity{Since: reply.Sent, TTL: time.Duration(ms) * time.Millisecond}, err
}

func (c Claim) renewal(ttl time.Duration, count int64) script.Call {
	call := script.Call{Script: c.renew, Args: c.args(millis(ttl), itoa(count)), Acked: ttl > 0}
	if c.oneKey {
		call.Keys = []string{c.Key} // One key keeps working while its slot migrates.
	} else {
		call.Keys = c.keys()
	}
	return call
}

// Renew makes one attempt to raise the hold's TTL; with a ttl of 0 it only looks.
// Like every method here it returns ErrLost if the claim is not held.
func (c Claim) Renew(ctx context.Context, ttl time.Duration, count int64) (Validity, error) {
	call := c.renewal(ttl, count)
	call.Single = true
	return validity(c.runner.Do(ctx, call))
}

// Confirm is Renew for a caller who is waiting for the answer.
func (c Claim) Confirm(ctx context.Context, ttl time.Duration) (Validity, error) {
	return validity(c.runner.Run(ctx, c.renewal(ttl, 1)))
}

// Release ends the hold. If an attempt went unanswered and the next finds no hold, it takes
// the first to have done it.
func (c Claim) Release(ctx context.Context) error {
	reply, err := c.runner.Do(ctx, script.Call{Script: c.release, Keys: c.keys(), Args: c.args(), KeyAlone: c.oneKey})
	if err == nil && reply.Doubtful {
		return nil
	}
	_, err = held(reply, err)
	return err
}

// Extend sets the hold's TTL. Calls for one claim must not overlap.
func (c Claim) Extend(ctx context.Context, ttl time.Duration) (Validity, error) {
	call := script.Call{Script: c.extend, Keys: c.keys(), Args: c.args(millis(ttl)), Acked: true}
	return validity(c.runner.InLane(ctx, keys.Stem(c.Key), c.Owner, call))
}

// Rename gives an exclusive hold to another owner, for ttl.
func (c Claim) Rename(ctx context.Context, owner string, ttl time.Duration) (Validity, error) {
	call := script.Call{Script: c.rename, Keys: c.keys(), Args: c.args(owner, millis(ttl)), KeyAlone: c.oneKey}
	reply, err := c.runner.Run(ctx, call)
	if err != nil && reply.Doubtful {
		err = errs.Both(errs.ErrUnknownOutcome, err)
	}
	return validity(reply, err)
}

// Fence draws a token. A ttl of 0 keeps the counter for ever.
//
// The counter is Redisson's, unless that lies in another slot or outside the user's ACL.
// Clients that choose differently still draw rising tokens, by the server's clock.
func (c Claim) Fence(ctx context.Context, ttl time.Duration) (int64, error) {
	draw := func(counter string) (int64, error) {
		return held(c.runner.Run(ctx, script.Call{Script: c.fence, Keys: c.keys(counter), Args: c.args(millis(ttl)), Acked: true}))
	}
	if counter := keys.Redisson("redisson_lock_token", c.Key); keys.Slot(counter) == keys.Slot(c.Key) {
		if token, err := draw(counter); err == nil || !strings.Contains(err.Error(), "NOPERM ") {
			return token, err
		}
	}
	return draw(keys.Stem(c.Key) + "fence")
}

// Intact returns a target whose answer changes if the hold is removed. For an exclusive hold
// the answer is usually the owner.
func (c Claim) Intact() hub.Target {
	target := c.Holders()
	if c.Kind == Lock && c.Weight > 0 {
		target.Probe = readersMade
	}
	return target
}
