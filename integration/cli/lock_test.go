//go:build unix

package cli

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/rlock"
)

// countUnderLock has n processes at once add one to a file, with a pause between read and write.
func countUnderLock(t *testing.T, u user, n int) {
	t.Helper()
	dir := t.TempDir()
	u.env = []string{"DIR=" + dir}
	require.NoError(t, os.WriteFile(filepath.Join(dir, "count"), []byte("0\n"), 0o600))
	var runs []*process
	for range n {
		runs = append(runs, u.start(sh(
			`cd "$DIR"; read n < count; sleep 0.05; echo $((n + 1)) > count; echo "$RCOORD_FENCE" >> fences`, "lock", "count")...))
	}
	for _, p := range runs {
		require.Equal(t, result{}, p.wait())
	}
	count, err := os.ReadFile(filepath.Join(dir, "count"))
	require.NoError(t, err)
	require.Equal(t, strconv.Itoa(n)+"\n", string(count))
	fences, err := os.ReadFile(filepath.Join(dir, "fences"))
	require.NoError(t, err)
	require.Len(t, strings.Fields(string(fences)), n)
	require.IsIncreasing(t, strings.Fields(string(fences))) // They are of one length.
}

func TestTwentyRunsLeaveAnExactCount(t *testing.T) {
	t.Parallel()
	u, _ := newUser(t)
	countUnderLock(t, u, 20)
}

func TestCommandKeepsStreamsArgumentsAndStatus(t *testing.T) {
	t.Parallel()
	u, _ := newUser(t)
	p := u.start("lock", "a", "--", "sh", "-c", `read line; echo "$line|$1|$2"; echo oops >&2; exit 42`, "sh", "$HOME; x", "--wait")
	_, err := p.stdin.Write([]byte("typed\n"))
	require.NoError(t, err)
	require.Equal(t, result{status: 42, stdout: "typed|$HOME; x|--wait\n", stderr: "oops\n"}, p.wait())
	require.Equal(t, result{status: 137}, u.run(sh("kill -KILL $$", "lock", "a", "--no-wait")...))
	require.Equal(t, "free", u.inspect("a").Kind)
}

func TestCommandThatCannotStart(t *testing.T) {
	t.Parallel()
	u, _ := newUser(t)
	dir := t.TempDir()
	plain, garbage := filepath.Join(dir, "plain"), filepath.Join(dir, "garbage")
	require.NoError(t, os.WriteFile(plain, nil, 0o600))
	require.NoError(t, os.WriteFile(garbage, []byte{0, 1, 2}, 0o700))
	u.fails(126, garbage, "lock", "a", "--", garbage)

	holder := u.hold("lock", "a", "--no-wait") // These do not wait their turn to find out.
	u.fails(126, plain, "lock", "a", "--", plain)
	u.fails(127, "no-such-program", "lock", "a", "--", "no-such-program")
	u.fails(127, "absent", "lock", "a", "--", filepath.Join(dir, "absent"))
	holder.finish()
}

func TestBusy(t *testing.T) {
	t.Parallel()
	u, env := newUser(t)
	holder := u.hold("lock", "a", "--label", "web-1")
	u.fails(75, "held by web-1", sh("echo ran", "lock", "a", "--no-wait")...)
	u.fails(75, "after 200ms", sh("echo ran", "lock", "a", "--wait", "200ms")...)
	u.fails(9, "busy", sh("echo ran", "lock", "a", "--wait", "0", "--busy-status", "9")...)
	require.Empty(t, u.ok(sh("echo ran", "lock", "a", "-n", "--busy-status", "0")...))
	require.Zero(t, u.inspect("a").Waiters)

	_, _, err := rlock.New(env.Client(), env.Name("a")).TryLock(t.Context())
	require.ErrorIs(t, err, rlock.ErrNotAcquired, "the library sees the same lock under the prefix")
	holder.finish()
}

func TestFairWaitersRunInOrder(t *testing.T) {
	t.Parallel()
	u, _ := newUser(t)
	line := []*process{u.hold("lock", "a", "--fair")}
	for n := 1; n <= 3; n++ {
		line = append(line, u.queue("lock", "a", "--fair"))
		u.awaitWaiters("a", n)
	}
	line[0].finish()
	for _, p := range line[1:] {
		p.expect("in")
		p.finish()
	}
}

func TestSharedLocksMeetAndExcludeAWriter(t *testing.T) {
	t.Parallel()
	u, _ := newUser(t)
	first, second := u.hold("lock", "a", "--shared"), u.hold("lock", "a", "--shared")
	u.fails(75, "2 reading", "lock", "a", "-n", "--", "true")
	writer := u.queue("lock", "a")
	first.finish()
	second.finish()
	writer.expect("in")
	u.fails(75, "busy", "lock", "a", "-n", "--shared", "--", "true")
	writer.finish()
}

func TestOnlyAnExclusiveLockHasAFence(t *testing.T) {
	t.Parallel()
	u, env := newUser(t)
	u.env = []string{"RCOORD_FENCE=7"} // as under an outer rcoord
	const show = `echo "${RCOORD_FENCE-unset}"`
	require.Equal(t, "unset\n", u.ok(sh(show, "lock", "a", "--shared")...))
	require.Equal(t, "unset\n", u.ok(sh(show, "semaphore", "s", "--limit", "1")...))
	fence := u.ok(sh(show, "lock", "a", "--fence-ttl", "1h")...)
	counter := "redisson_lock_token:{" + env.Name("a") + "}"
	require.Equal(t, strconv.FormatInt(env.Int("GET", counter), 10)+"\n", fence)
	require.Positive(t, env.Int("TTL", counter))
	u.ok(sh(show, "lock", "a")...)
	require.Greater(t, env.Int("TTL", counter), int64(29*24*3600))
	u.ok(sh(show, "lock", "a", "--permanent-fence")...)
	require.EqualValues(t, -1, env.Int("TTL", counter))
}

func TestLeaseIsRenewed(t *testing.T) {
	t.Parallel()
	u, env := newUser(t)
	holder := u.hold("lock", "a", "--ttl", "3s")
	last := env.Int("PTTL", env.Name("a"))
	require.LessOrEqual(t, last, int64(3000))
	harness.Eventually(t, "the TTL rises", func() bool {
		before := last
		last = env.Int("PTTL", env.Name("a"))
		return last > before
	})
	holder.finish()
}

func TestMinHoldOutlastsTheCommand(t *testing.T) {
	t.Parallel()
	u, _ := newUser(t)
	args := sh("echo ran", "lock", "hourly", "--no-wait", "--min-hold", "1h", "--busy-status", "0")
	require.Equal(t, "ran\n", u.ok(args...))
	require.Empty(t, u.ok(args...))
	require.InDelta(t, 3600_000, u.inspect("hourly").TTL, 60_000)
}

func TestSemaphore(t *testing.T) {
	t.Parallel()
	u, _ := newUser(t)
	two, one := u.hold("semaphore", "s", "--limit", "3", "--permits", "2"), u.hold("semaphore", "s", "--limit", "3")
	u.fails(75, "3 of 3 taken", "semaphore", "s", "--limit", "3", "-n", "--", "true")
	u.fails(64, "limit is 4 here", "semaphore", "s", "--limit", "4", "--", "true")
	u.fails(64, "name clash", "lock", "s", "--", "true")
	next := u.queue("semaphore", "s", "--limit", "3")
	u.awaitWaiters("s", 1)
	one.finish()
	next.expect("in")
	next.finish()
	two.finish()
}

func TestForcedUnlock(t *testing.T) {
	t.Parallel()
	u, env := newUser(t)
	holder, next := u.hold("lock", "a", "--label", "stuck"), u.queue("lock", "a")
	u.awaitWaiters("a", 1)
	u.fails(64, "--force", "unlock", "a")
	require.Equal(t, "stuck", u.inspect("a").Label)
	require.Equal(t, "unlocked \"a\", last seen held by stuck\n", u.ok("unlock", "--force", "a"))
	holder.wait().failed(t, 76, "lost")
	next.expect("in")
	next.finish()
	require.Equal(t, "\"a\" was not locked\n", u.ok("unlock", "--force", "a"))

	env.Do("HSET", env.Lasting("user"), "name", "Ada")
	u.fails(64, "not a lock", "unlock", "--force", "user")
	require.EqualValues(t, 1, env.Int("EXISTS", env.Name("user")))
}
