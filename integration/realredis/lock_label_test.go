package realredis_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/primitives"
	"github.com/rcoord/rcoord/rlock"
)

func TestLabelIsEachHoldsOwn(t *testing.T) {
	t.Parallel()
	forEachMutex(t, func(t *testing.T, f *fixture, mutex primitives.NewMutex) {
		c, name := f.client(rcoord.WithLabel("client")), f.Name("m")
		label := func() string { return must(mutex(c, name).Status(f.ctx))(t).Label }
		_, h := take(f.ctx, t, mutex(c, name, rlock.WithLabel("")).Lock)
		require.Equal(t, "client", label())
		for _, text := range []string{"order:7: refund", "\x00\xff ü\n", "AAAA:0:transferred", strings.Repeat("x", 256)} {
			pending := startGrant(f.ctx, mutex(c, name, rlock.WithLabel(text)).Lock)
			require.NoError(t, h.Unlock(f.ctx))
			h = admitted(t, pending)
			require.Equal(t, text, label())
		}
		require.NoError(t, h.Unlock(f.ctx))

		require.NoError(t, mutex(c, name, rlock.WithLabel("nightly"), rlock.WithMinHold(time.Hour)).Do(f.ctx, nothing))
		require.Equal(t, "nightly", label())
	})
}

func TestLabelIsKeptThroughTransfer(t *testing.T) {
	t.Parallel()
	forEachMutex(t, func(t *testing.T, f *fixture, mutex primitives.NewMutex) {
		const why = "export for ü: 50% done"
		c, name := f.client(rcoord.WithLabel("job")), f.Name("m")
		plain := mutex(c, name)
		token := f.park(mutex(f.client(), name, rlock.WithLabel(why)), time.Hour)
		for range 2 {
			require.Regexp(t, `^[\w:-]+$`, token)
			status := must(plain.Status(f.ctx))(t)
			require.Equal(t, why, status.Label)
			require.False(t, status.Foreign)
			require.NotContains(t, status.Holder, token[:36])
			require.ErrorIs(t, refusal(plain.Resume(f.ctx, token[:36])), rlock.ErrNotHeld)

			_, h := take(f.ctx, t, resuming(plain, token))
			require.Equal(t, why, must(plain.Status(f.ctx))(t).Label)
			token = must(h.Transfer(f.ctx, time.Hour))(t)
		}
		_, h := take(f.ctx, t, resuming(mutex(c, name, rlock.WithLabel("upload")), token))
		require.Equal(t, "upload", must(plain.Status(f.ctx))(t).Label)
		require.NoError(t, h.Unlock(f.ctx))
	})
}
