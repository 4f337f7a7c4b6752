package toolkit_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/integration/internal/proxy"
	"github.com/rcoord/rcoord/rlock"
	"github.com/rcoord/rcoord/rwatch"
)

// observed returns an observer option, and a function that requires the next event of a type.
func observed(t *testing.T) (rcoord.Option, func(typ rcoord.EventType, key string, want error) rcoord.Event) {
	events := map[rcoord.EventType]chan rcoord.Event{}
	for _, typ := range []rcoord.EventType{
		rcoord.EventAcquire, rcoord.EventRelease, rcoord.EventRenewalFailed, rcoord.EventLost, rcoord.EventConflict, rcoord.EventTransaction,
	} {
		events[typ] = make(chan rcoord.Event, 1000)
	}
	return rcoord.WithObserver(func(_ context.Context, e rcoord.Event) { events[e.Type] <- e }),
		func(typ rcoord.EventType, key string, want error) rcoord.Event {
			t.Helper()
			e := harness.Await(t, string(typ)+" is observed", events[typ])
			require.Equal(t, key, e.Key)
			require.ErrorIs(t, e.Err, want)
			return e
		}
}

func TestObserverHearsOfWaitsHoldsAndLosses(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	observer, next := observed(t)
	c, link := l.Proxied(observer, rcoord.WithWatchdogTTL(shortLease))
	name := l.Name("m")
	mutex := rlock.New(c, name, rlock.WithWait(moment))

	held, h := take(l.ctx, t, mutex.Lock)
	require.Equal(t, "lock", next(rcoord.EventAcquire, name, nil).Primitive)
	require.NoError(t, mutex.Do(held, nothing)) // A re-entry makes no event.
	requireBusy(t, mutex.Do(l.ctx, nothing))
	require.GreaterOrEqual(t, next(rcoord.EventAcquire, name, rcoord.ErrNotAcquired).Duration, moment)

	link.Always(proxy.DropRequest, proxy.Script("renew"))
	next(rcoord.EventRenewalFailed, name, rcoord.ErrUnavailable)
	next(rcoord.EventLost, name, rcoord.ErrLost)
	require.ErrorIs(t, h.Unlock(l.ctx), rcoord.ErrLost)
	require.Greater(t, next(rcoord.EventRelease, name, rcoord.ErrLost).Duration, moment)
}

func TestObserverHearsOfConflicts(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	observer, next := observed(t)
	key := l.Lasting("n")
	_, err := rwatch.Do(l.ctx, l.Client(observer), []string{key}, func(context.Context, *rwatch.Tx) error {
		l.Do("INCR", key)
		return nil
	}, rwatch.WithMaxAttempts(2))
	require.ErrorIs(t, err, rwatch.ErrConflict)
	next(rcoord.EventConflict, key, rwatch.ErrConflict)
	next(rcoord.EventConflict, key, rwatch.ErrConflict)
	require.Equal(t, "transaction", next(rcoord.EventTransaction, key, rwatch.ErrConflict).Primitive)
}
