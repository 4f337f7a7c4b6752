package engine

import (
	"context"
	"runtime/debug"
	"time"
)

// The types of event. Package rcoord documents them.
const (
	EventAcquire       = "acquire"
	EventRelease       = "release"
	EventRenewalFailed = "renewal_failed"
	EventLost          = "lost"
	EventConflict      = "conflict"
	EventTransaction   = "transaction"
	EventShared        = "shared"
)

// Event is one thing that happened.
type Event struct {
	Type      string
	Primitive string
	Key       string
	Duration  time.Duration
	Err       error
}

// Observers receives events. It is nil when nobody observes.
type Observers []func(context.Context, Event)

// Start returns the time to pass to Emit, without reading the clock when nobody observes.
func (e *Engine) Start() time.Time {
	if e.config.Observers == nil {
		return time.Time{}
	}
	return e.ports.Now()
}

// Emit reports something that began at start and has just ended.
func (e *Engine) Emit(ctx context.Context, typ, primitive, key string, start time.Time, err error) {
	if e.config.Observers != nil {
		e.observe(ctx, Event{Type: typ, Primitive: primitive, Key: key, Duration: e.ports.Since(start), Err: err})
	}
}

// emit reports an event once the mutex is free.
func (e *Engine) emit(ev Event) {
	if e.config.Observers != nil {
		e.after = append(e.after, func() { e.observe(context.Background(), ev) })
	}
}

// observe contains an observer's panic, which would otherwise leave a hold that nobody can release.
func (e *Engine) observe(ctx context.Context, ev Event) {
	for _, observer := range e.config.Observers {
		func() {
			defer func() {
				if p := recover(); p != nil {
					e.Warn("rcoord: an observer panicked", "panic", p, "stack", string(debug.Stack()))
				}
			}()
			observer(ctx, ev)
		}()
	}
}

// A message is logged so many times in a period. What befalls one hold often befalls all.
const (
	warnBurst  = 5
	warnPeriod = 30 * time.Second
)

// warnings counts each message's lines.
type warnings map[string]tally

type tally struct {
	since          time.Time
	logged, passed int
}

// Warn logs a warning, unless there have been many like it.
func (e *Engine) Warn(message string, args ...any) {
	now := e.lock()
	defer e.unlock(now)
	e.warn(now, message, args...)
}

func (e *Engine) warn(now time.Time, message string, args ...any) {
	t := e.warnings[message]
	if now.Sub(t.since) > warnPeriod {
		t.since, t.logged = now, 0
	}
	if t.logged == warnBurst {
		t.passed++
	} else {
		if t.logged++; t.passed > 0 {
			args, t.passed = append(args, "unlogged", t.passed), 0
		}
		e.after = append(e.after, func() { e.config.Log.Warn(message, args...) })
	}
	e.warnings[message] = t
}
