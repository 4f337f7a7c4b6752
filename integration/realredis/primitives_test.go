package realredis_test

import (
	"context"
	"testing"

	"github.com/rcoord/rcoord/integration/internal/primitives"
)

// The parts of the table that many tests range over. A leader's Run behaves as none of these do,
// because it never gives up.
var (
	callable   = primitives.Every.Without(primitives.Campaigns)
	waiting    = callable.With(primitives.Waits)
	acquirable = callable.With(primitives.Takes)
	leased     = callable.With(primitives.Leased)
	withHandle = callable.With(primitives.Handle)
	locks      = callable.With(primitives.Reentrant)
	fenced     = callable.With(primitives.Fenced)
)

type (
	gate   = primitives.Gate
	hold   = primitives.Hold
	option = primitives.Option
)

var (
	watchdog = primitives.Watchdog
	fixed    = primitives.Fixed
	wait     = primitives.Wait
)

// each runs test for the rows, side by side, on the shared servers.
func each(t *testing.T, rows primitives.Table, test func(*testing.T, *fixture)) {
	for _, p := range rows {
		t.Run(p.Name, func(t *testing.T) {
			t.Parallel()
			test(t, newFixture(t).on(p, "x"))
		})
	}
}

// forEachMutex is each for the ways of making a Mutex.
func forEachMutex(t *testing.T, test func(t *testing.T, f *fixture, mutex primitives.NewMutex)) {
	each(t, primitives.With(primitives.Mutex), func(t *testing.T, f *fixture) { test(t, f, f.p.NewMutex) })
}

func nothing(context.Context) error { return nil }
