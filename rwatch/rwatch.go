// Package rwatch runs optimistic transactions: WATCH some keys, read them, queue writes, and EXEC,
// starting again if a key changed meanwhile.
//
//	_, err := rwatch.Do(ctx, c, []string{"stock"}, func(ctx context.Context, tx *rwatch.Tx) error {
//		left, err := tx.Read(ctx, tx.B().Get().Key("stock").Build()).AsInt64()
//		if err != nil || left == 0 {
//			return cmp.Or(err, errSoldOut)
//		}
//		tx.Queue(tx.B().Decr().Key("stock").Build())
//		return nil
//	})
package rwatch

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/redis/rueidis"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/internal/client"
	"github.com/rcoord/rcoord/internal/engine"
	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/handle"
	slots "github.com/rcoord/rcoord/internal/keys"
	"github.com/rcoord/rcoord/internal/rediserr"
	"github.com/rcoord/rcoord/internal/sender"
	"github.com/rcoord/rcoord/internal/store"
	"github.com/rcoord/rcoord/internal/task"
)

// ErrConflict means that a watched key changed during every attempt. Nothing was written.
var ErrConflict = errs.Sentinel("watched keys kept changing")

// The errors of package rcoord, which documents them.
var (
	ErrUnavailable    = errs.ErrUnavailable
	ErrUnknownOutcome = errs.ErrUnknownOutcome
	ErrInvalid        = errs.ErrInvalid
	ErrClosed         = errs.ErrClosed
)

const (
	primitive = "transaction"
	// redials gets past the stale connections that a pool may hold after a restart.
	redials = 8
)

// inside marks the ctx of a transaction's function.
type inside struct{}

// transaction is one call of Do.
type transaction struct {
	config
	core *client.Client
	keys []string
	fn   func(context.Context, *Tx) error

	reached bool // the last attempt got as far as watching the keys
}

// Do watches keys, calls fn, and commits what fn queued if no key has changed. Otherwise it calls
// fn again, so fn should have no other effects. It returns the replies to the queued commands.
//
// The keys are used as given, without the Client's prefix; on a Cluster they must share a slot.
// Transactions of one Client that share a key take turns, so they do not abort each other.
//
// If fn returns an error, Do writes nothing and returns it. If a queued command fails, Redis has
// run the others: Do returns all the replies and the first error among them. After
// [ErrUnknownOutcome] the commit may or may not have happened, and is not tried again. That is also
// the error of a commit that the primary's replica did not acknowledge, which a failover would undo.
// After any other error nothing was written.
func Do(ctx context.Context, c *rcoord.Client, keys []string, fn func(context.Context, *Tx) error, opts ...Option) ([]rueidis.RedisMessage, error) {
	t := &transaction{config: defaults(), core: (*client.Client)(c), keys: keys, fn: fn}
	if err := t.check(ctx, opts); err != nil {
		return nil, fmt.Errorf("rcoord: transaction: %w", err)
	}
	sink := t.core.Engine()
	began := sink.Start()
	replies, err := t.run(ctx)
	own, isOwn := errors.AsType[fnError](err)
	if isOwn {
		err = own.error
	} else {
		err = errs.About("transaction on", keys[0], err)
	}
	sink.Emit(ctx, engine.EventTransaction, primitive, keys[0], began, err)
	return replies, err
}

// fnError is an error that the user's function returned, whatever it matches.
type fnError struct{ error }

func (t *transaction) check(ctx context.Context, opts []Option) error {
	if err := t.core.Ready(ctx); err != nil {
		return err
	}
	if t.fn == nil {
		return handle.ErrNoFunction
	}
	if len(t.keys) == 0 {
		return errs.Invalid("keys is empty")
	}
	for i, key := range t.keys {
		if key == "" {
			return errs.Invalid("key %d is empty", i)
		}
	}
	if err := t.checkSlots(); err != nil {
		return err
	}
	return errs.Apply(&t.config, opts)
}

func (t *transaction) checkSlots() error {
	for _, key := range t.keys {
		if t.clustered() && slots.Slot(key) != slots.Slot(t.keys[0]) {
			return errs.Invalid("keys %q and %q are in different slots; give them the same {hash tag}", t.keys[0], key)
		}
	}
	return nil
}

func (t *transaction) clustered() bool { return t.core.Redis().Mode() == rueidis.ClientModeCluster }

func (t *transaction) run(ctx context.Context) ([]rueidis.RedisMessage, error) {
	keys := t.keys
	if ctx.Value(inside{}) != nil {
		keys = nil // One inside another would wait for itself.
	}
	keyLock, err := t.core.TransactionKeys().Lock(ctx, t.core.Life(), keys)
	if err != nil {
		return nil, err
	}
	defer keyLock.Unlock()
	ctx = context.WithValue(ctx, inside{}, true)
	var troubledAt, movingAt time.Time
	for conflicts, troubles := 0, 0; ; {
		if err := t.interrupted(ctx); err != nil {
			return nil, err
		}
		sink := t.core.Engine()
		began := time.Now()
		replies, err := t.attempt(ctx, troubles > 0 && !t.clustered())
		if errors.Is(err, sender.ErrMayBeDeposed) {
			continue
		}
		var pause time.Duration
		if trouble, ok := errors.AsType[uncommitted](err); ok {
			f := rediserr.Classify(trouble.error)
			if f.Cause == rediserr.Redirected {
				// The commit has to know which primary's replicas it waits for.
				t.core.Sender().SlotMap().Refresh()
			}
			if troubles++; troubles == 1 {
				troubledAt = began
			}
			if took := time.Since(began); t.reached && f.Cause == rediserr.Redirected && !f.Moving() {
				// Redis has answered, so it was fn that took the time.
				troubledAt, movingAt = troubledAt.Add(took), movingAt.Add(took)
			}
			since := time.Since(troubledAt)
			if f.Moving() {
				movingAt = time.Now()
			} else {
				since = min(since, time.Since(movingAt)) // The redirect that ends a long move gets its own patience.
			}
			if err = t.core.Explain(trouble.error); !worthRetrying(f, troubles, since) {
				rotated := f.Cause == rediserr.Denied && errors.Is(err, errs.ErrUnavailable)
				if !t.reached && (passing(f) || rotated) && ctx.Err() == nil {
					keyLock.FailWaiters(err)
				}
				return nil, err
			}
			pause = sender.Pause(troubles)
		} else if errors.Is(err, ErrConflict) {
			sink.Emit(ctx, engine.EventConflict, primitive, t.keys[0], began, err)
			if conflicts, troubles = conflicts+1, 0; conflicts == t.attempts {
				return nil, fmt.Errorf("%w, in %d attempts", ErrConflict, conflicts)
			}
			pause = t.backoff(conflicts)
		} else {
			return replies, err
		}
		if !task.Sleep(ctx, pause) {
			return nil, errs.Both(err, errs.Ended(ctx))
		}
	}
}

// worthRetrying decides on a failure that left nothing written. While a slot is half moved, reads
// on either node could miss keys, so the transaction waits for the move to end.
func worthRetrying(f rediserr.Fault, tries int, since time.Duration) bool {
	switch {
	case f.Moving():
		return since < store.Window
	case f.Cause == rediserr.Unsent:
		return tries < redials && since < sender.Patience
	}
	return passing(f) && since < sender.Patience
}

// passing reports whether trying again in a moment is likely to cure a fault.
func passing(f rediserr.Fault) bool { return f.Outage() && f.Cause != rediserr.Unwritable }

func (t *transaction) interrupted(ctx context.Context) error {
	if err := t.core.Ready(ctx); err != nil {
		return err
	}
	return errs.Ended(ctx)
}

// backoff returns a random pause, up to a ceiling that doubles with each conflict.
func (t *transaction) backoff(conflicts int) time.Duration {
	ceiling := t.limit
	if t.base <= t.limit>>(conflicts-1) {
		ceiling = t.base << (conflicts - 1)
	}
	return time.Duration(rand.Float64() * float64(ceiling)) //nolint:gosec // Jitter.
}
