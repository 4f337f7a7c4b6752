package realredis_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/integration/internal/proxy"
	"github.com/rcoord/rcoord/rcountdown"
	"github.com/rcoord/rcoord/rlock"
	"github.com/rcoord/rcoord/rsemaphore"
)

func TestCachedReadsSpareRedisAndFollowChanges(t *testing.T) {
	type cached struct {
		change func(ctx context.Context, c *rcoord.Client, name string) error
		read   func(ctx context.Context, c *rcoord.Client, name string) (int64, error)
		before int64
		after  int64
	}
	for kind, tc := range map[string]cached{
		"lock": {
			func(ctx context.Context, c *rcoord.Client, name string) error {
				return refusal(rlock.New(c, name, rlock.WithFixedTTL(time.Minute)).Lock(ctx))
			},
			func(ctx context.Context, c *rcoord.Client, name string) (int64, error) {
				locked, err := rlock.New(c, name).CachedLocked(ctx)
				return map[bool]int64{true: 1}[locked], err
			}, 0, 1,
		},
		"semaphore": {
			func(ctx context.Context, c *rcoord.Client, name string) error {
				return refusal(rsemaphore.New(c, name, 5, rsemaphore.WithFixedTTL(time.Minute)).Acquire(ctx, 2))
			},
			func(ctx context.Context, c *rcoord.Client, name string) (int64, error) {
				return rsemaphore.New(c, name, 5).CachedAvailable(ctx)
			}, 5, 3,
		},
		"counter": {
			func(ctx context.Context, c *rcoord.Client, name string) error {
				return rsemaphore.NewCounter(c, name).Add(ctx, 7)
			},
			func(ctx context.Context, c *rcoord.Client, name string) (int64, error) {
				return rsemaphore.NewCounter(c, name).CachedAvailable(ctx)
			}, 0, 7,
		},
		"latch": {
			func(ctx context.Context, c *rcoord.Client, name string) error {
				return errOf(rcountdown.New(c, name).TrySetCount(ctx, 4))
			},
			func(ctx context.Context, c *rcoord.Client, name string) (int64, error) {
				return rcountdown.New(c, name).CachedCount(ctx)
			}, 0, 4,
		},
	} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t)
			reader, link := f.proxied()
			name := f.Lasting("x")
			read := func() int64 { return must(tc.read(f.ctx, reader, name))(t) }
			require.Equal(t, tc.before, read())
			require.NoError(t, tc.change(f.ctx, f.client(), name))
			harness.Within(t, harness.Promptly, "the change shows", func() bool { return read() == tc.after })
			if !f.Tracking() {
				return
			}
			// A read goes to Redis when its cache entry is new or has expired, and for as long as such a
			// read is slow. So how many do depends on time, and package virtualtime counts them.
			harness.Within(t, harness.Promptly, "a read sends no command", func() bool {
				link.ResetLog()
				require.Equal(t, tc.after, read())
				return link.Count(proxy.Touching(name)) == 0
			})
		})
	}
}
