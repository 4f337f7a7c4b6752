package virtualtime_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/primitives"
	"github.com/rcoord/rcoord/rlock"
)

func TestMaxHoldEndsAHoldAndItsRenewals(t *testing.T) {
	const limit = 95 * time.Second
	bubbles(t, stored, func(w *world, p primitive) {
		err := p.Open(w.client().Client, name, primitives.MaxHold(limit)).Do(w.ctx, func(held context.Context) error {
			began := time.Now()
			rival := w.queue(p.Rival(), w.client())
			w.within(limit, "the hold ends", held.Done())
			require.Equal(w, limit, time.Since(began))
			require.ErrorIs(w, context.Cause(held), rcoord.ErrLost)
			require.ErrorContains(w, context.Cause(held), "WithMaxHold")
			w.notFor(lease/2, "the rival is in while the code winds down", rival.done)
			w.in(lease/2, rival)
			return nil
		})
		require.ErrorIs(w, err, rcoord.ErrLost)
	})
}

func TestUnlockAfterMaxHoldFreesTheLockAtOnce(t *testing.T) {
	bubble(t, func(w *world) {
		held, h, err := rlock.New(w.client().Client, name, rlock.WithMaxHold(time.Second)).Lock(w.ctx)
		require.NoError(w, err)
		rival := w.queue(primitives.Lock, w.client())
		<-held.Done()
		require.ErrorIs(w, h.Unlock(w.ctx), rcoord.ErrLost)
		w.in(promptly, rival)
	})
}

func TestMaxHoldCountsAnewForEachLocalHolder(t *testing.T) {
	const first = 10 * time.Second
	bubbles(t, []time.Duration{first, first / 2, 2 * first, 0}, func(w *world, second time.Duration) {
		c := w.client().Client
		_, h, err := rlock.New(c, name, rlock.WithMaxHold(first)).Lock(w.ctx)
		require.NoError(w, err)
		var opts []rlock.Option
		if second > 0 {
			opts = append(opts, rlock.WithMaxHold(second))
		}
		var held context.Context
		next := start(func() (err error) {
			held, _, err = rlock.New(c, name, opts...).Lock(w.ctx)
			return err
		})
		time.Sleep(ms) // Within the client's turn.
		require.NoError(w, h.Unlock(w.ctx))
		require.NoError(w, w.returns(promptly, next))
		if second == 0 {
			w.notFor(time.Hour, "a hold without a limit ends", held.Done())
			return
		}
		w.within(second, "the hold ends", held.Done())
		require.Equal(w, second, time.Since(next.at))
	})
}

func TestTransferPastTheMaximumHoldFreesTheLock(t *testing.T) {
	bubble(t, func(w *world) {
		held, h, err := rlock.New(w.client().Client, name, rlock.WithMaxHold(time.Second)).Lock(w.ctx)
		require.NoError(w, err)
		<-held.Done()
		require.ErrorIs(w, errorOf(h.Transfer(w.ctx, time.Minute)), rcoord.ErrLost)
		time.Sleep(promptly)
		require.Zero(w, w.left(name))
	})
}

func TestUnlockPastTheMaximumHoldFreesTheLockOfAClientThatStops(t *testing.T) {
	bubbles(t, []string{"Close", "Shutdown"}, func(w *world, how string) {
		c := w.client()
		held, h, err := rlock.New(c.Client, name, rlock.WithMaxHold(time.Second)).Lock(w.ctx)
		require.NoError(w, err)
		<-held.Done()
		if how == "Close" {
			require.NoError(w, c.Close())
		} else {
			w.shutDown(c)
		}
		time.Sleep(settled) // The work winds down.
		require.ErrorIs(w, h.Unlock(w.ctx), rcoord.ErrLost)
		time.Sleep(settled)
		require.Zero(w, w.left(name))
	})
}
