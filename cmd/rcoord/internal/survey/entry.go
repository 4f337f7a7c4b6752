// Package survey finds and describes what rcoord keeps on a server.
package survey

import (
	"context"
	"regexp"
	"strings"

	"github.com/rcoord/rcoord/internal/client"
	"github.com/rcoord/rcoord/internal/store"
)

// The kinds of Entry. A key that is none of these goes by its Redis type.
const (
	Free      = "free"
	Lock      = "lock"
	Shared    = "shared"
	Semaphore = "semaphore"
	Counter   = "counter"
	Latch     = "latch"
	Once      = "once"
	Rate      = "rate"
	Window    = "window"
)

// maxHolder bounds what is shown of a stranger's string, which may be any size.
const maxHolder = 200

// Entry describes a name. Its JSON form is part of the command's interface.
type Entry struct {
	Name    string `json:"name"`
	Kind    string `json:"kind"`
	Holder  string `json:"holder"`
	Label   string `json:"label"`
	Foreign bool   `json:"foreign"`
	Holders int    `json:"holders"`
	// TTL is in milliseconds, and -1 for a key that does not expire.
	TTL     int64 `json:"ttl_ms"`
	Waiters int   `json:"waiters"`
	// Value is a semaphore's permits or a limiter's units in use, or a counter's or latch's number.
	Value   int64  `json:"value"`
	Limit   int64  `json:"limit"`
	Aborted bool   `json:"aborted"`
	Reason  string `json:"reason"`
	// Ahead is how many wait before the asking client, or -1 if that is not queued.
	Ahead int `json:"-"`
	// Periods are a limiter's counts. Value and Limit are those of the one that is nearest to its limit.
	Periods []store.Usage `json:"-"`
}

// owner matches how we and Redisson name a lock's holder: a client's UUID and a number.
var owner = regexp.MustCompile(`^[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}:\d+(:|$)`)

// ours returns the label of a holder that rcoord wrote.
func ours(holder string) (string, bool) {
	if !owner.MatchString(holder) {
		return "", false
	}
	return store.Label(holder)
}

// Describe returns what is at a name.
func Describe(ctx context.Context, c *client.Client, name string) (Entry, error) {
	object, err := c.Open(store.Lock, name)
	if err != nil {
		return Entry{}, err
	}
	r, err := c.Inspect(ctx, object)
	if err != nil {
		return Entry{}, err
	}
	e := Entry{
		Name: name, Kind: r.Form, Holder: r.Holder, Holders: r.Holders, TTL: max(r.TTL.Milliseconds(), -1),
		Waiters: r.Waiters, Value: r.Value, Limit: r.Limit, Ahead: r.Ahead,
	}
	label, native := ours(r.Holder)
	switch {
	case r.Form == "none":
		e.Kind = Free
	case r.Form == "readers":
		e.Kind, e.Value = Shared, 0
	case r.Form == "string" && native:
		e.Kind = Lock
	case r.Form == "lock" && !owner.MatchString(r.Holder):
		e.Kind, e.Holder, e.Holders = "hash", "", 0
	case r.Form == "rate limiter":
		e.Kind = Rate
		err = describeLimiter(ctx, c, store.Object{Kind: store.SmoothRate, Key: object.Key}, &e)
	case r.Form == "window limiter":
		e.Kind = Window
		err = describeLimiter(ctx, c, store.Object{Kind: store.WindowRate, Key: object.Key}, &e)
	case r.Form == "latch":
		err = describeLatch(ctx, c, &e)
	}
	e.Label, e.Foreign = label, e.Holder != "" && !native
	if e.Foreign && len(e.Holder) > maxHolder {
		e.Holder = e.Holder[:maxHolder] + "..."
	}
	return e, err
}

// describeLatch tells an aborted latch, which keeps its count, from one that runs.
func describeLatch(ctx context.Context, c *client.Client, e *Entry) error {
	object, err := c.Open(store.Latch, e.Name)
	if err != nil {
		return err
	}
	round, err := c.ReadLatch(ctx, object, 0)
	if reason, aborted := strings.CutPrefix(round.Outcome, "aborted:"); aborted {
		e.Aborted, e.Reason = true, reason
	}
	return err
}

// inUse reports whether the entry is rcoord's business.
func (e Entry) inUse() bool {
	switch e.Kind {
	case Lock, Shared, Semaphore, Counter, Latch, Once, Rate, Window:
		return true
	}
	return e.Waiters > 0
}
