// Package handle is what the public primitives share: their options and validation, and the
// calls that wait for the engine.
package handle

import (
	"cmp"
	"context"
	"time"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/internal/client"
	"github.com/rcoord/rcoord/internal/engine"
	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/store"
	"github.com/rcoord/rcoord/internal/wait"
)

// Spec is what a primitive's constructor was given. Constructors return no error, so the
// first thing wrong with their arguments is kept in Err, for every call to return.
type Spec struct {
	Client *client.Client
	Name   string
	Object store.Object
	Terms  wait.Terms
	Wait   time.Duration
	Err    error
}

// NewSpec returns a Spec with the client's defaults.
func NewSpec(public *rcoord.Client, kind *store.Kind, name string) Spec {
	c := (*client.Client)(public)
	s := Spec{Client: c, Name: name}
	if s.Object, s.Err = c.Open(kind, name); s.Err == nil {
		s.Wait = c.Config().Wait
		if kind.Leased {
			s.Terms.TTL, s.Terms.Renewed = c.Config().TTL, true
		}
	}
	return s
}

// Refuse records err, unless it is nil or there is an earlier one.
func (s *Spec) Refuse(err error) {
	if s.Err == nil {
		s.Err = err
	}
}

// SetWait is WithWait.
func (s *Spec) SetWait(d time.Duration) error {
	s.Wait = d
	return engine.CheckWait(d)
}

// SetLease is WithWatchdogTTL if renewed, or else WithFixedTTL.
func (s *Spec) SetLease(d time.Duration, renewed bool) error {
	s.Terms.TTL, s.Terms.Renewed = d, renewed
	if renewed {
		return s.checkLease("WithWatchdogTTL", d)
	}
	return s.checkLease("WithFixedTTL", d)
}

// SetMaxHold is WithMaxHold.
func (s *Spec) SetMaxHold(d time.Duration) error {
	s.Terms.MaxHold = d
	return s.checkLease("WithMaxHold", d)
}

func (s *Spec) checkLease(option string, d time.Duration) error {
	if s.Object.Kind != nil && !s.Object.Leased {
		return errs.Invalid("%s does not apply to a %s, which has no leases", option, s.Object.Primitive)
	}
	return engine.CheckLease(option, d)
}

// Ready returns why a call with ctx cannot start, other than ctx having ended.
func (s *Spec) Ready(ctx context.Context) error {
	if s.Err != nil {
		return s.Err
	}
	return s.Client.Ready(ctx)
}

// NoWait returns a copy of the Spec that does not wait.
func (s Spec) NoWait() *Spec {
	s.Wait = 0
	return &s
}

// Number sends a request whose reply is a number.
func (s *Spec) Number(ctx context.Context, r store.Request) (int64, error) {
	reply, err := s.Client.Do(ctx, r)
	return reply.Number(), err
}

// Cleanup is Call for a call that gives something back, reports or invalidates. Such a call is made
// when things have gone wrong, so it works as Unlock does: with a ctx that has ended, and on a client
// that is closed. fn gets a ctx that never ends, and must mark its requests as cleanup.
func Cleanup[T any](ctx context.Context, s *Spec, call string, fn func(context.Context) (T, error)) (result T, err error) {
	err = cmp.Or(s.Err, s.Client.Valid())
	if err == nil && ctx == nil {
		err = errs.Invalid("ctx is nil")
	}
	if err == nil {
		result, err = fn(context.WithoutCancel(ctx))
	}
	return result, errs.About(call, s.Name, err)
}

// Call runs fn if the Spec is ready, and names the call in any error.
func Call[T any](ctx context.Context, s *Spec, call string, fn func() (T, error)) (result T, err error) {
	if err = s.Ready(ctx); err == nil {
		result, err = fn()
	}
	return result, errs.About(call, s.Name, err)
}
