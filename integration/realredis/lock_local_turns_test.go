package realredis_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/proxy"
)

func TestLocalTurnsSpareRedis(t *testing.T) {
	const goroutines, rounds = 16, 25
	f := newFixture(t)
	a, link := f.proxied()
	g := f.gate(a)
	var holds int // The race detector checks that the lock guards it.
	together(t, goroutines, func(int) error {
		for range rounds {
			if err := g.Do(f.ctx, func(context.Context) error { holds++; return nil }); err != nil {
				return err
			}
		}
		return nil
	})
	require.Equal(t, goroutines*rounds, holds)
	require.Less(t, link.Count(f.scripts()), holds/2)
	f.awaitFree()
}

func TestEveryLocalTurnHasItsOwnFence(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	g := f.gate(f.client())
	tokens := make(chan int64, 40)
	together(t, cap(tokens), func(int) error {
		return g.Do(f.ctx, func(held context.Context) error {
			token, err := g.Fence(held)
			tokens <- token
			return err
		})
	})
	for last := <-tokens; len(tokens) > 0; {
		token := <-tokens
		require.Greater(t, token, last)
		last = token
	}
}

// A turn lasts milliseconds, so the holds are instant, and many.
func TestLocalTurnsAreOnlyBetweenEqualWatchdogHolds(t *testing.T) {
	t.Parallel()
	const goroutines = 20
	for name, leaseOf := range map[string]func(i int) option{
		"fixed":   func(int) option { return fixed(long) },
		"unequal": func(i int) option { return watchdog(long + time.Duration(i)*time.Second) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t)
			a, link := f.proxied()
			together(t, goroutines, func(i int) error { return f.gate(a, leaseOf(i)).Do(f.ctx, nothing) })
			require.GreaterOrEqual(t, link.Count(f.scripts(), proxy.Script("release")), goroutines)
		})
	}
}

func TestLocalTurnEndsTheEarlierHold(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	g := f.gate(f.client())
	var earlier []hold
	together(t, 40, func(int) error {
		h, err := g.Lock(f.ctx)
		if err != nil {
			return err
		}
		if slices.ContainsFunc(earlier, func(old hold) bool { return old.Ctx.Err() == nil || !errors.Is(old.Unlock(f.ctx), rcoord.ErrNotHeld) }) {
			err = errors.New("an earlier hold is still live")
		}
		earlier = append(earlier, h)
		return errors.Join(err, h.Err(), h.Unlock(f.ctx))
	})
}
