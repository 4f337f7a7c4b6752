package suite

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/rsemaphore"
)

func TestContendersLoseNoUpdate(t *testing.T) {
	const clients, goroutines, rounds = 3, 12, 4
	each(t, leased.but(reader).and(counter), func(t *testing.T, s *scene) {
		var all []*rcoord.Client
		for range clients {
			all = append(all, s.client())
		}
		s.warm(all[0])
		data := s.beside()
		s.Do("SET", data, "")
		together(t, goroutines, func(i int) (err error) {
			c, rdb := all[i%clients], s.Redis()
			for round := 0; round < rounds && err == nil; round++ {
				err = s.p.pass(s.ctx, c, s.name, func(ctx context.Context) error {
					marks, err := rdb.Do(ctx, rdb.B().Get().Key(data).Build()).ToString()
					if err != nil {
						return err
					}
					return rdb.Do(ctx, rdb.B().Set().Key(data).Value(marks+"|").Build()).Error()
				})
			}
			return err
		})
		require.EqualValues(t, goroutines*rounds, s.Int("STRLEN", data))
		s.awaitFree()
	})
}

func TestSecondClientBringsNoPermits(t *testing.T) {
	t.Parallel()
	s := newScene(t, harness.New(t), semaphore)
	_, permit, err := rsemaphore.New(s.client(), s.name, 3).Acquire(s.ctx, 3)
	require.NoError(t, err)

	second := rsemaphore.New(s.client(), s.name, 3)
	requireOnly(t, second.TryDo(s.ctx, 1, nothing), rcoord.ErrNotAcquired)
	require.NoError(t, permit.Release(s.ctx))
	available, err := second.Available(s.ctx)
	require.NoError(t, err)
	require.EqualValues(t, 3, available)
}

func TestSecondClientDoesNotRefillACounter(t *testing.T) {
	t.Parallel()
	s := newScene(t, harness.New(t), counter)
	for _, first := range []bool{true, false} {
		stock := rsemaphore.NewCounter(s.client(), s.name)
		set, err := stock.TrySet(s.ctx, 3)
		require.NoError(t, err)
		require.Equal(t, first, set)
		if err := stock.TryAcquire(s.ctx, 3); first {
			require.NoError(t, err)
		} else {
			requireOnly(t, err, rcoord.ErrNotAcquired)
		}
	}
}

func TestAwkwardNamesWorkAndDoNotCollide(t *testing.T) {
	t.Parallel()
	each(t, waiting, func(t *testing.T, s *scene) {
		a, b := s.client(), s.client()
		requireOnly(t, s.p.pass(s.ctx, a, "", nothing), rcoord.ErrInvalid)

		x := s.name
		names := []string{x, "{" + x + "}", "{" + x + "}:b", x + "{}b", "{" + x, "}{" + x, "订单:" + x, x + " \r\n\x00\xff"}
		var scenes []*scene
		var reopens []func()
		var waits []<-chan error
		for _, name := range names {
			one := *s
			one.name = name
			reopens = append(reopens, one.shut(a))
			scenes, waits = append(scenes, &one), append(waits, one.pass(s.ctx, b))
			one.awaitWaiters(1)
		}
		for i, one := range scenes {
			for _, later := range waits[i:] {
				require.Empty(t, later, "a waiter is in before %q is released", one.name)
			}
			reopens[i]()
			one.passed(waits[i])
		}
	})
}
