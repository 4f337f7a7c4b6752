package realredis_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/integration/internal/primitives"
	"github.com/rcoord/rcoord/rlock"
)

func (f *fixture) force(c *rcoord.Client) bool {
	f.t.Helper()
	forced, err := f.gate(c).ForceUnlock(f.ctx)
	require.NoError(f.t, err)
	return forced
}

func TestForceUnlockLetsTheNextWaiterIn(t *testing.T) {
	t.Parallel()
	each(t, locks.Without(primitives.SeveralKeys), func(t *testing.T, f *fixture) {
		operator := f.client()
		require.False(t, f.force(operator))
		old := f.lock(f.gate(f.client(), watchdog(3*claimTTL)))
		pending := f.queue(f.rival(f.client()))
		require.True(t, f.force(operator))

		next := f.in(pending).hold
		f.awaitLoss(old)
		requireOnly(t, old.Unlock(f.ctx), rcoord.ErrLost)
		requireLive(t, next)
		f.unlock(next)
	})
}

func TestKeyWithoutATTLBlocksUntilItIsForced(t *testing.T) {
	t.Parallel()
	each(t, locks.Without(primitives.SeveralKeys), func(t *testing.T, f *fixture) {
		a := f.client()
		f.Do("SET", f.name, "by hand")
		require.Equal(t, rlock.Status{Locked: true, Holder: "by hand", Foreign: true, NoTTL: true}, f.status(a))
		_, err := f.gate(a, wait(time.Millisecond)).Lock(f.ctx)
		requireOnly(t, err, rcoord.ErrNotAcquired)
		require.ErrorContains(t, err, "no TTL")

		pending := start(f.ctx, f.gate(a))
		harness.Never(t, moment, "the waiter is in", pending)
		require.True(t, f.force(a))
		f.unlock(f.in(pending).hold)
	})
}
