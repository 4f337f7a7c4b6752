// Package event carries what happened from the mechanisms to the Client's observer.
// Package rcoord documents the types and fields.
package event

import (
	"context"
	"time"
)

// The types of event.
const (
	Acquire       = "acquire"
	Release       = "release"
	RenewalFailed = "renewal_failed"
	Lost          = "lost"
	Conflict      = "conflict"
	Transaction   = "transaction"
)

// Event is one thing that happened.
type Event struct {
	Type      string
	Primitive string
	Key       string
	Duration  time.Duration
	Err       error
}

// Sink receives events. It is nil when nobody observes.
type Sink func(context.Context, Event)

// Start returns the time to pass to Emit, without reading the clock when nobody observes.
func (s Sink) Start() time.Time {
	if s == nil {
		return time.Time{}
	}
	return time.Now()
}

// Emit reports something that began at start and has just ended.
func (s Sink) Emit(ctx context.Context, typ, primitive, key string, start time.Time, err error) {
	if s != nil {
		s(ctx, Event{Type: typ, Primitive: primitive, Key: key, Duration: time.Since(start), Err: err})
	}
}
