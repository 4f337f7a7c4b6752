package topology_test

import (
	"cmp"
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/pubsub"
	"github.com/rcoord/rcoord/rlock"
	"github.com/rcoord/rcoord/rsemaphore"
)

func TestErrorNamesWhatTheServerLacks(t *testing.T) {
	t.Parallel()
	contend := func(ctx context.Context, env *harness.Env) error {
		return rlock.New(env.Client(quiet), env.Name("lock")).Do(ctx, func(ctx context.Context) error {
			return rlock.New(env.Client(quiet), env.Name("lock"), rlock.WithWait(time.Second)).Do(ctx, nothing)
		})
	}
	permit := func(ctx context.Context, env *harness.Env) error {
		_, _, err := rsemaphore.New(env.Client(quiet), env.Name("permits"), 1).Acquire(ctx, 1)
		return err
	}
	for _, test := range []struct {
		command, setting string
		use              func(context.Context, *harness.Env) error
	}{
		{command: "HRANDFIELD", use: contend},
		{command: "ZMSCORE", use: permit},
		{command: "TIME", use: contend},
		{command: "TIME", setting: "user default on nopass ~* &* +@all -time", use: contend},
		{command: "EVAL", use: contend},
		{command: "WAIT", use: func(ctx context.Context, env *harness.Env) error {
			return rlock.New(env.Client(quiet, rcoord.WithReplicaAck(1, time.Second)), env.Name("lock")).Do(ctx, nothing)
		}},
		{command: "PSUBSCRIBE", use: func(ctx context.Context, env *harness.Env) error {
			_, err := pubsub.NewPattern(env.Client(quiet), "*").Subscribe(ctx)
			return err
		}},
	} {
		setting := cmp.Or(test.setting, "rename-command "+test.command+` ""`)
		t.Run(setting, func(t *testing.T) {
			t.Parallel()
			err := test.use(t.Context(), alone(t, setting))
			require.Error(t, err)
			t.Log(err)
			require.Regexp(t, "(call |['`])"+test.command+"( on|['`])", strings.NewReplacer("'time'", "'TIME'").Replace(err.Error()))
			require.NotRegexp(t, `user_script|local |-- `, err.Error())
			require.NotErrorIs(t, err, rcoord.ErrNotAcquired)
		})
	}
}
