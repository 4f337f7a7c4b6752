package hold

import (
	"context"
	"time"

	"github.com/rcoord/rcoord/internal/core"
	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/lease"
	"github.com/rcoord/rcoord/internal/queue"
	"github.com/rcoord/rcoord/internal/store"
)

// Spec is what a primitive's constructor was given. Constructors return no error, so the
// first thing wrong with their arguments is kept in Err, for every call to return.
type Spec struct {
	Core   *core.Core
	Name   string
	Object store.Object
	Terms  queue.Terms
	Wait   time.Duration
	Err    error
}

// NewSpec returns a Spec with the client's defaults.
func NewSpec(c *core.Core, kind *store.Kind, name string) Spec {
	s := Spec{Core: c, Name: name}
	if s.Object, s.Err = c.Open(kind, name); s.Err == nil {
		s.Wait = c.Config().Wait
		if kind.Leased {
			s.Terms.TTL, s.Terms.Renewed = c.Config().TTL, true
		}
	}
	return s
}

// Apply runs options on their target, and returns the first error.
func Apply[T any, O ~func(*T) error](target *T, options []O) error {
	for i, option := range options {
		if option == nil {
			return errs.Invalid("option %d is nil", i)
		}
		if err := option(target); err != nil {
			return err
		}
	}
	return nil
}

// Refuse records err, unless it is nil or there is an earlier one.
func (s *Spec) Refuse(err error) {
	if s.Err == nil {
		s.Err = err
	}
}

// CheckWait returns an ErrInvalid if d cannot be a wait.
func CheckWait(d time.Duration) error {
	if d < 0 {
		return errs.Invalid("WithWait is %s; it must not be negative", d)
	}
	return nil
}

// SetWait is WithWait.
func (s *Spec) SetWait(d time.Duration) error {
	s.Wait = d
	return CheckWait(d)
}

// SetLease is WithWatchdogTTL if renewed, or else WithFixedTTL.
func (s *Spec) SetLease(d time.Duration, renewed bool) error {
	option := "WithFixedTTL"
	if renewed {
		option = "WithWatchdogTTL"
	}
	if s.Object.Kind != nil && !s.Object.Leased {
		return errs.Invalid("%s does not apply to a %s, which has no leases", option, s.Object.Primitive)
	}
	s.Terms.TTL, s.Terms.Renewed = d, renewed
	return lease.Check(option, d)
}

// Ready returns why a call with ctx cannot start, other than ctx having ended.
func (s *Spec) Ready(ctx context.Context) error {
	if s.Err != nil {
		return s.Err
	}
	return s.Core.Ready(ctx)
}

// Once returns a copy of the Spec that does not wait.
func (s Spec) Once() *Spec {
	s.Wait = 0
	return &s
}

// Call runs fn if the Spec is ready, and names the call in any error.
func Call[T any](ctx context.Context, s *Spec, call string, fn func() (T, error)) (result T, err error) {
	if err = s.Ready(ctx); err == nil {
		result, err = fn()
	}
	return result, errs.About(call, s.Name, err)
}
