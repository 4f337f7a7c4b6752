package handle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rcoord/rcoord/internal/engine"
	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/hold"
)

// maxReported bounds the errors of the members that a Bundle's release passes on.
const maxReported = 4

var (
	errOutlasted = fmt.Errorf("%w: an earlier member's lease ended while Redis was out of reach", errs.ErrUnavailable)
	errOutwaited = fmt.Errorf("%w: an earlier member's lease ended during the wait", errs.ErrNotAcquired)
)

// Bundle is a hold on each of several locks.
type Bundle struct{ *hold.Bundle }

// AcquireAll takes a hold for every Spec, in order, or none. It also returns the last Spec that it tried.
func AcquireAll(ctx context.Context, specs []*Spec) (Bundle, *Spec, error) {
	if err := specs[0].Ready(ctx); err != nil {
		return Bundle{}, specs[0], err
	}
	specs[0].Client.BeginAcquire()
	defer specs[0].Client.EndAcquire()
	var doubt error // of any round
	for began := time.Now(); ; {
		holds, inner := hold.NewBundle(ctx)
		b := Bundle{holds}
		last, waited, err := b.acquire(inner, specs, began)
		lost := b.Err()
		if err == nil && lost == nil {
			return b, last, nil
		}
		doubt = cmp.Or(b.giveBack(ctx), errs.UnknownOutcomeOf(err), doubt)
		ended := errs.Ended(ctx)
		over := ended != nil || last.Wait != engine.Forever && time.Since(began) >= last.Wait
		switch b.Discard(); {
		case lost == nil:
		case !errors.Is(lost, errs.ErrLost):
			err = lost
		case (over || !waited) && errors.Is(err, errs.ErrUnavailable):
			err = errs.Both(errOutlasted, ended)
		case !waited:
			err = errs.Both(engine.ErrLapsed, ended)
		case over && (err == nil || errors.Is(err, errs.ErrNotAcquired)):
			err = errs.Both(errOutwaited, ended)
		case ended != nil:
			err = errs.Unanswered(ctx)
		default:
			continue // Even if the wait is over: the last member's try was cut short before its answer.
		}
		return Bundle{}, last, errs.WithUnknownOutcome(err, doubt)
	}
}

// giveBack is Hold.GiveBack for every hold.
func (b Bundle) giveBack(ctx context.Context) error {
	_ = b.release(ctx, true)
	for _, h := range b.Holds() {
		if err := (Hold{h}).unknownOutcome(); err != nil {
			return err
		}
	}
	return nil
}

// acquire also reports whether anybody was in the way.
func (b Bundle) acquire(ctx context.Context, specs []*Spec, began time.Time) (s *Spec, waited bool, err error) {
	for _, s = range specs {
		h, err := s.Acquire(ctx, began)
		if err != nil {
			return s, waited || engine.Waited(err), err
		}
		b.Add(h.Hold)
		waited = waited || h.Waited() || h.Outermost() && treeOf(h.Hold).Waited()
	}
	return s, waited, nil
}

// Release releases the holds together, so that a shard that does not answer keeps only its own.
func (b Bundle) Release(ctx context.Context) error { return b.release(ctx, false) }

func (b Bundle) release(ctx context.Context, unused bool) error {
	var failures []error
	report := func(err error) {
		same := func(other error) bool { return other.Error() == err.Error() }
		if err != nil && !slices.ContainsFunc(failures, same) && (len(failures) < maxReported || errors.Is(err, errs.ErrLost)) {
			failures = append(failures, err)
		}
	}
	var releasing []*tree
	for _, h := range slices.Backward(b.Holds()) {
		last, err := h.Retire()
		if report(err); errors.Is(err, errs.ErrNotHeld) {
			break // Another call is releasing them.
		}
		if t := treeOf(h); last {
			t.releasing.Add(1)
			t.Release(unused && h.Outermost(), t.done)
			releasing = append(releasing, t)
		}
	}
	for _, t := range releasing {
		report(t.released(ctx))
	}
	return errors.Join(failures...)
}

// Extend extends every hold, and stops at the first failure.
func (b Bundle) Extend(ctx context.Context, d time.Duration) error {
	for _, h := range b.Holds() {
		if err := (Hold{h}).Extend(ctx, d); err != nil {
			return err
		}
	}
	return nil
}

// Transfer fails: a token stands for one lock.
func (Bundle) Transfer(context.Context, time.Duration) (string, error) {
	return "", errs.Invalid("a hold on several locks cannot be transferred")
}

// Forgotten logs the first of the holds.
func (b Bundle) Forgotten() { Hold{b.Holds()[0]}.Forgotten() }
