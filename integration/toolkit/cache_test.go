package toolkit_test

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
			l := newLab(t)
			reader, link := l.Proxied()
			name := l.Lasting("x")
			read := func() int64 { return must(tc.read(l.ctx, reader, name))(t) }
			require.Equal(t, tc.before, read())
			require.NoError(t, tc.change(l.ctx, l.Client(), name))
			harness.Within(t, harness.Promptly, "the change shows", func() bool { return read() == tc.after })
			if !l.Tracking() {
				return
			}
			link.ResetLog()
			began := time.Now()
			for range 10_000 {
				require.Equal(t, tc.after, read())
			}
			// A fill is two commands that name the key, and lasts a second. rueidis has a cache for
			// each of its connections, of which a key uses one to each server.
			sent := link.Count(proxy.Touching(name))
			t.Logf("10,000 reads took %v and sent %d commands", time.Since(began), sent)
			require.LessOrEqual(t, sent, 2*(2+int(time.Since(began).Seconds())))
		})
	}
}

// Package bounds asserts how soon.
func TestLongHoldHearsThatItsKeyWasRemoved(t *testing.T) {
	t.Parallel()
	for kind, acquire := range map[string]func(ctx context.Context, c *rcoord.Client, name string) (context.Context, error){
		"lock": func(ctx context.Context, c *rcoord.Client, name string) (context.Context, error) {
			return heldOf(rlock.New(c, name).Lock(ctx))
		},
		"setnx": func(ctx context.Context, c *rcoord.Client, name string) (context.Context, error) {
			return heldOf(rlock.NewSetNX(c, name).Lock(ctx))
		},
		"read": func(ctx context.Context, c *rcoord.Client, name string) (context.Context, error) {
			return heldOf(rlock.NewRW(c, name).RLock(ctx))
		},
		"permit": func(ctx context.Context, c *rcoord.Client, name string) (context.Context, error) {
			return heldOf(rsemaphore.New(c, name, 2).Acquire(ctx, 1))
		},
	} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			l := newLab(t)
			if !l.Tracking() {
				held := must(acquire(l.ctx, l.Client(rcoord.WithWatchdogTTL(shortLease)), l.Name("x")))(t)
				l.Do("DEL", l.Name("x"))
				requireLost(held, t) // At its next renewal.
				return
			}
			// A lease so long that no renewal will be what notices the loss.
			held := must(acquire(l.ctx, l.Client(rcoord.WithWatchdogTTL(time.Hour)), l.Name("x")))(t)
			harness.Never(t, time.Second, "the hold ends", held.Done())
			l.Do("DEL", l.Name("x"))
			requireLost(held, t)
		})
	}
}

func heldOf[H any](held context.Context, _ H, err error) (context.Context, error) { return held, err }
