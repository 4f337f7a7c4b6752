//go:build unix

package cli

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestLatchCountsDown(t *testing.T) {
	t.Parallel()
	u, _ := newUser(t)
	u.ok("latch", "wait", "l", "--no-wait")
	u.fails(1, "not set", "latch", "done", "l", "web-1")
	u.fails(1, "not set", "latch", "abort", "l")
	u.ok("latch", "set", "l", "2")
	u.fails(1, "counting already", "latch", "set", "l", "5")
	waiter := u.start("latch", "wait", "l")
	u.awaitWaiters("l", 1)
	u.ok("latch", "done", "l", "web-1")
	u.ok("latch", "done", "l", "web-1")
	u.fails(75, "1 to go", "latch", "wait", "l", "--no-wait")
	u.fails(75, "after 100ms", "latch", "wait", "l", "--wait", "100ms")
	u.ok("latch", "done", "l")
	require.Equal(t, result{}, waiter.wait())
	require.Empty(t, u.list())
}

func TestLatchAborted(t *testing.T) {
	t.Parallel()
	u, _ := newUser(t)
	u.ok("latch", "set", "l", "2")
	waiter := u.start("latch", "wait", "l", "--wait", "1h")
	u.awaitWaiters("l", 1)
	u.ok("latch", "abort", "l", "disk\x1b[2J full")
	waiter.wait().failed(t, 78, `disk\x1b[2J full`)
	u.fails(78, "full", "latch", "wait", "l", "--no-wait")
	e := u.inspect("l")
	require.Equal(t, entry{Name: "l", Kind: "latch", Value: 2, Aborted: true, Reason: "disk\x1b[2J full", TTL: e.TTL}, e)
}

func TestLatchExpired(t *testing.T) {
	t.Parallel()
	u, _ := newUser(t)
	u.ok("latch", "set", "l", "1", "--ttl", "500ms")
	u.fails(79, "expired", "latch", "wait", "l")
}

func TestLatchWhoseCountIsGoneOpensOnlyWithJava(t *testing.T) {
	t.Parallel()
	u, env := newUser(t)
	u.ok("latch", "set", "l", "2")
	env.Do("DEL", env.Name("l"))
	u.fails(78, "lost", "latch", "wait", "l")
	u.fails(1, "not set", "latch", "done", "l", "web-1")
	u.ok("latch", "wait", "l", "--redisson")
	u.ok("latch", "done", "l", "web-1", "--redisson")
}
