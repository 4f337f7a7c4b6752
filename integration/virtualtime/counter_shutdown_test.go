package virtualtime_test

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/rsemaphore"
)

// requireUnitsAccountedFor requires that each unit is in stock, or with a buyer, or with a call
// whose error says that it may have taken one.
func (w *world) requireUnitsAccountedFor(units int, buyers []*call) {
	w.Helper()
	sold := 0
	unknown := 0
	for _, buyer := range buyers {
		err := w.returns(0, buyer)
		if err == nil {
			sold++
		} else if errors.Is(err, rcoord.ErrUnknownOutcome) {
			unknown++
		}
	}
	inStock, err := strconv.Atoi(w.text(name))
	require.NoError(w, err)
	require.GreaterOrEqual(w, inStock+sold+unknown, units,
		"%d in stock, %d sold, %d unknown; the first buyer got: %v", inStock, sold, unknown, buyers[0].err)
}

// The step that takes the unit is on its way when the buyer hangs up. Shutdown has an hour to give
// the unit back, and Redis is slow for a few seconds at most.
func TestShutdownGivesBackTheUnitOfAWaiterThatGaveUp(t *testing.T) {
	bubbles(t, []time.Duration{0, time.Second, 3 * time.Second}, func(w *world, pause time.Duration) {
		c, other := w.client(), w.client()
		ctx, hangUp := context.WithCancel(w.ctx)
		defer hangUp()
		buyer := start(func() error { return rsemaphore.NewCounter(c.Client, name).Acquire(ctx, 1) })
		w.notFor(settled, "the call returns", buyer.done)

		c.SetLatency(ms, 10*ms)
		require.NoError(w, rsemaphore.NewCounter(other.Client, name).Release(w.ctx, 1))
		for w.text(name) != "0" {
			w.notFor(ms, "the call returns", buyer.done)
		}
		w.server.Stall(pause)
		hangUp()
		require.ErrorIs(w, w.returns(promptly, buyer), rcoord.ErrNotAcquired)

		require.NoError(w, w.returns(time.Minute, w.shutDown(c)))
		c.Cut() // The process exits.
		time.Sleep(2 * time.Minute)
		w.requireUnitsAccountedFor(1, []*call{buyer})
	})
}

// Redis answers every request, but the waiters' leaves take more steps than Close has time for.
func TestClosingWithManyCounterWaitersLosesNoneOfARestock(t *testing.T) {
	const (
		units   = 100
		waiters = 5000
	)
	bubbles(t, []string{"Shutdown", "Close"}, func(w *world, how string) {
		c, other := w.client(), w.client()
		stock := rsemaphore.NewCounter(c.Client, name)
		var buyers []*call
		for range waiters {
			buyers = append(buyers, start(func() error { return stock.Acquire(w.ctx, 1) }))
		}
		time.Sleep(1500 * ms)
		c.SetLatency(25*ms, 25*ms)

		stop := c.Close
		if how == "Shutdown" {
			stop = func() error { return c.Shutdown(w.ctx) }
		}
		stopping := start(stop)
		time.Sleep(100 * ms)
		require.NoError(w, rsemaphore.NewCounter(other.Client, name).Release(w.ctx, units))
		require.NoError(w, w.returns(time.Minute, stopping))
		time.Sleep(2 * time.Minute)
		w.requireUnitsAccountedFor(units, buyers)
	})
}

func TestShutdownWaitsAMinuteAtMostToGiveUnitsBack(t *testing.T) {
	bubbles(t, outages, func(w *world, o outage) {
		c := w.client()
		buyer := start(func() error { return rsemaphore.NewCounter(c.Client, name).Acquire(w.ctx, 1) })
		w.notFor(settled, "the call returns", buyer.done)
		w.begin(o, c)
		shutdown := w.shutDown(c)
		w.notFor(time.Minute, "Shutdown returns", shutdown.done)
		require.NoError(w, w.returns(15*time.Second, shutdown))
	})
}
