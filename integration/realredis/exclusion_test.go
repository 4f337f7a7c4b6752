package realredis_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/integration/internal/primitives"
)

func TestContendersLoseNoUpdate(t *testing.T) {
	const clients, goroutines, rounds = 3, 12, 4
	each(t, acquirable.Without(primitives.Shared), func(t *testing.T, f *fixture) {
		var all []*rcoord.Client
		for range clients {
			all = append(all, f.client())
		}
		f.warm(all[0])
		data := f.beside()
		f.Do("SET", data, "")
		together(t, goroutines, func(i int) (err error) {
			c, rdb := all[i%clients], f.Redis()
			for round := 0; round < rounds && err == nil; round++ {
				err = f.gate(c).Do(f.ctx, func(ctx context.Context) error {
					marks, err := rdb.Do(ctx, rdb.B().Get().Key(data).Build()).ToString()
					if err != nil {
						return err
					}
					return rdb.Do(ctx, rdb.B().Set().Key(data).Value(marks+"|").Build()).Error()
				})
			}
			return err
		})
		require.EqualValues(t, goroutines*rounds, f.Int("STRLEN", data))
		f.awaitFree()
	})
}

func TestGoroutinesOfOneClientExcludeEachOther(t *testing.T) {
	t.Parallel()
	each(t, leased, func(t *testing.T, f *fixture) {
		a := f.client()
		h := f.lock(f.gate(a))
		f.requireBusy(a)
		pending := f.queue(f.rival(a))
		harness.Never(t, moment, "both are in", pending)
		f.unlock(h)
		f.unlock(f.in(pending).hold)
	})
}
