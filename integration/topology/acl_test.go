package topology_test

import (
	"log/slog"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/pubsub"
	"github.com/rcoord/rcoord/rlock"
)

// documentedUser creates the user that docs/operations.md gives, for the Env's prefix and with more
// rules after it, and returns a URL for that user.
func documentedUser(t *testing.T, env *harness.Env, more ...string) string {
	t.Helper()
	page, err := os.ReadFile("../../docs/operations.md")
	require.NoError(t, err)
	command := regexp.MustCompile("ACL SETUSER app [^`]+").FindString(string(page))
	require.NotEmpty(t, command)
	require.NoError(t, env.OnAll(append(strings.Fields(strings.ReplaceAll(command, "app:", env.Prefix)), more...)...))
	return edited(t, env.URL(), url.UserPassword("app", "secret"))
}

// denials returns what the servers have refused, less rueidis's optional greeting.
func denials(t *testing.T, env *harness.Env) []string {
	t.Helper()
	var denied []string
	for _, node := range env.Nodes() {
		reply, err := node.Do("ACL", "LOG")
		require.NoError(t, err)
		entries, err := reply.ToArray()
		require.NoError(t, err)
		for _, entry := range entries {
			fields, err := entry.AsMap()
			require.NoError(t, err)
			object := fields["object"]
			name, err := object.ToString()
			require.NoError(t, err)
			denied = append(denied, name)
		}
	}
	return slices.DeleteFunc(denied, func(name string) bool { return name == "client" || name == "client|setinfo" })
}

func TestUserLimitedToThePrefixCanDoEverything(t *testing.T) {
	on(t, everyTopology, harness.Spec{Replicas: 1}, func(t *testing.T, env *harness.Env) {
		asUser, prefix := documentedUser(t, env), rcoord.WithKeyPrefix(env.Prefix)
		a, b := dial(t, asUser, prefix), dial(t, asUser, prefix, rcoord.WithReplicaAck(1, harness.Promptly))
		useEverything(t, env, a, b)

		sub, err := pubsub.NewPattern(a, "*").Subscribe(t.Context())
		require.NoError(t, err)
		require.NoError(t, sub.Close())
		require.Empty(t, denials(t, env))

		err = rlock.New(dial(t, asUser), "outside").TryDo(t.Context(), nothing)
		require.ErrorContains(t, err, "NOPERM", "the rule does limit the user")
		require.NotErrorIs(t, err, rcoord.ErrNotAcquired)

		_, err = rcoord.Dial(edited(t, asUser, url.UserPassword("app", "not-the-secret")))
		require.ErrorContains(t, err, "WRONGPASS")
		require.NotContains(t, err.Error(), "not-the-secret")
	})
}

func TestUserWithoutChannels(t *testing.T) {
	on(t, everyTopology, harness.Spec{}, func(t *testing.T, env *harness.Env) {
		prefix := rcoord.WithKeyPrefix(env.Prefix)
		limited, full := dial(t, documentedUser(t, env, "resetchannels"), prefix), env.Client(prefix)

		// Its releases cannot publish, yet they are whole: every waiter gets in.
		releaseAll(t, parkAll(t, env, limited, full, "released-"))

		// It hears of no grant, so its waiters are served by their heartbeat, and it says so.
		var log harness.Log
		deaf := dial(t, documentedUser(t, env, "resetchannels"), prefix, rcoord.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
		waits := map[string]<-chan error{}
		var releases []release
		for _, p := range waiting {
			release, err := p.Shut(t.Context(), full, p.Name)
			require.NoError(t, err)
			releases = append(releases, release)
			waits[p.Name] = harness.Go(func() error { return pass(t.Context(), p, deaf, p.Name) })
		}
		harness.Eventually(t, "the client says that it cannot subscribe", func() bool { return log.Count("cannot SUBSCRIBE") > 0 })
		for _, release := range releases {
			require.NoError(t, release(t.Context()))
		}
		for name, wait := range waits {
			require.NoError(t, harness.Await(t, name+" is in", wait), name)
		}

		_, err := pubsub.New(limited, "news").Subscribe(t.Context())
		require.ErrorContains(t, err, "channel")
	})
}
