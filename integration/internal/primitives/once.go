package primitives

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/ronce"
)

var errNoRun = errors.New("ronce had a result, and did not run the function")

// onceCall is Do or TryDo of a Group.
type onceCall = func(context.Context, string, func(context.Context) (int, error)) (int, error)

func newGroup(c *rcoord.Client, opts []Option) *ronce.Group[int] {
	return ronce.New[int](c, "", time.Hour, onceOptions(opts)...)
}

func openOnceRun(c *rcoord.Client, name string, opts []Option) Gate {
	group := newGroup(c, opts)
	do := runAndGiveUp(group.Do, name)
	tryDo := runAndGiveUp(group.TryDo, name)
	return Gate{Do: do, TryDo: tryDo, Lock: holdDuring(do), TryLock: holdDuring(tryDo)}
}

// runAndGiveUp returns a function that does the work as a run, and then leaves no result. A run that
// fails with the error of its caller's ended ctx is given up, and one of the waiters runs next.
func runAndGiveUp(call onceCall, name string) func(context.Context, Work) error {
	return func(ctx context.Context, work Work) error {
		caller, hangUp := context.WithCancel(ctx)
		defer hangUp()
		_, err := call(caller, name, func(run context.Context) (int, error) {
			err := work(run)
			if err != nil {
				return 0, err
			}
			hangUp()
			return 0, givenUpError{caller.Err()}
		})
		if err == nil {
			return errNoRun
		}
		return withoutGivenUp(err)
	}
}

// givenUpError is the error with which a run is given up. It wraps the error of the caller's ctx.
type givenUpError struct{ error }

func (g givenUpError) Unwrap() error { return g.error }

// withoutGivenUp returns what ronce has added to the function's error, such as a failure to release.
func withoutGivenUp(err error) error {
	if !errors.As(err, new(givenUpError)) {
		return err
	}
	joined, ok := err.(interface{ Unwrap() []error })
	if !ok {
		return nil
	}
	var rest []error
	for _, part := range joined.Unwrap() {
		rest = append(rest, withoutGivenUp(part))
	}
	return errors.Join(rest...)
}

// holdDuring returns a Lock that calls do on another goroutine, with work that lasts until Unlock.
// If a test never unlocks, the work ends when both the caller's ctx and the work's own have ended.
func holdDuring(do func(context.Context, Work) error) func(context.Context) (Hold, error) {
	return func(ctx context.Context) (Hold, error) {
		began := make(chan context.Context, 1)
		unlocked := make(chan struct{})
		result := make(chan error, 1)
		go func() {
			result <- do(ctx, func(run context.Context) error {
				began <- run
				awaitEither(unlocked, ctx.Done())
				awaitEither(unlocked, run.Done())
				return nil
			})
		}()
		select {
		case err := <-result:
			return Hold{}, err
		case run := <-began:
			unlock := sync.OnceValue(func() error {
				close(unlocked)
				return <-result
			})
			return Hold{
				Ctx:    run,
				Done:   run.Done,
				Err:    func() error { return context.Cause(run) },
				Unlock: func(context.Context) error { return unlock() },
			}, nil
		}
	}
}

func awaitEither(a, b <-chan struct{}) {
	select {
	case <-a:
	case <-b:
	}
}

func openOnceResult(c *rcoord.Client, name string, opts []Option) Gate {
	group := newGroup(c, opts)
	return gateWithoutHold(func(ctx context.Context) error {
		_, err := group.Do(ctx, name, func(context.Context) (int, error) { return stampLike, nil })
		return err
	})
}

func keepResult(ctx context.Context, c *rcoord.Client, name string) error {
	_, err := openOnceResult(c, name, nil).Lock(ctx)
	return err
}

// beginRun forgets any result, and begins a run that succeeds when the name is reopened.
func beginRun(ctx context.Context, c *rcoord.Client, name string) (Reopen, error) {
	group := newGroup(c, nil)
	err := group.Forget(ctx, name)
	if err != nil {
		return nil, err
	}
	lock := holdDuring(func(ctx context.Context, work Work) error {
		_, err := group.Do(ctx, name, func(run context.Context) (int, error) { return stampLike, work(run) })
		return err
	})
	h, err := lock(ctx)
	return h.Unlock, err
}
