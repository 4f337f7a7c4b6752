package virtualtime_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/virtual"
	"github.com/rcoord/rcoord/rwatch"
)

// Transactions that share a key take turns, but must not each find out about an outage in turn.
func TestTransactionsOnOneKeyFailTogetherInAnOutage(t *testing.T) {
	bubbles(t, outages, func(w *world, o outage) {
		c := w.client()
		sell := func() error { return sellOne(w.ctx, c) }
		require.NoError(w, sell())
		defer w.begin(o, c)()
		began, calls := time.Now(), make([]*call, 50)
		for i := range calls {
			calls[i] = start(sell)
		}
		var slowest time.Duration
		for _, call := range calls {
			require.ErrorIs(w, w.returns(time.Hour, call), rcoord.ErrUnavailable)
			slowest = max(slowest, call.at.Sub(began))
		}
		require.LessOrEqual(w, slowest, 4*time.Second)
	})
}

func sellOne(ctx context.Context, c *client) error {
	return errorOf(rwatch.Do(ctx, c.Client, []string{"stock"}, func(_ context.Context, tx *rwatch.Tx) error {
		tx.Queue(tx.B().Decr().Key("stock").Build())
		return nil
	}))
}

// One connection breaks under a slow transaction. Redis is in reach throughout.
func TestOneBrokenConnectionFailsNoTransactionThatWaitsItsTurn(t *testing.T) {
	bubble(t, func(w *world) {
		c := w.client()
		c.Trap(virtual.DropReply, func(args []string) bool { return args[0] == "GET" })
		slow := start(func() error {
			return errorOf(rwatch.Do(w.ctx, c.Client, []string{"stock"}, func(ctx context.Context, tx *rwatch.Tx) error {
				time.Sleep(3100 * ms)
				tx.Read(ctx, tx.B().Get().Key("stock").Build())
				tx.Queue(tx.B().Decr().Key("stock").Build())
				return nil
			}))
		})
		time.Sleep(settled)
		next := start(func() error { return sellOne(w.ctx, c) })
		require.ErrorIs(w, w.returns(time.Minute, slow), rcoord.ErrUnavailable)
		require.NoError(w, w.returns(time.Minute, next))
	})
}

func TestTransactionFailsWithin4sInAnOutage(t *testing.T) {
	bubbles(t, outages, func(w *world, o outage) {
		c := w.client()
		w.begin(o, c)
		require.ErrorIs(w, w.returns(4*time.Second, start(func() error {
			return errorOf(rwatch.Do(w.ctx, c.Client, []string{name}, func(_ context.Context, tx *rwatch.Tx) error {
				tx.Queue(tx.B().Incr().Key(name).Build())
				return nil
			}))
		})), rcoord.ErrUnavailable)
	})
}
