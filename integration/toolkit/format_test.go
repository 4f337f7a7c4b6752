package toolkit_test

// These tests pin format 1, which docs/state.md describes. They spell out every key and member, so
// that a change which would break a rolling upgrade fails here.

import (
	"context"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/redis/rueidis"
	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/rcountdown"
	"github.com/rcoord/rcoord/rlock"
	"github.com/rcoord/rcoord/rsemaphore"
)

const (
	ownerPattern = `[0-9a-f-]{36}:\d+:label`
	inboxPattern = `[pbs]rcoord:inbox:(\{\d+\}:)?[0-9a-f-]{36}`
	otherOwner   = "00000000-0000-0000-0000-000000000000:7:other"
)

// pinned returns a name in a known slot, and the start of its siblings' names.
func (l *lab) pinned() (name, stem string) {
	name = l.Lasting("{1}x")
	return name, name + ":rcoord:{1}:"
}

// requireLines checks a command's reply against one pattern for each element.
func (l *lab) requireLines(patterns []string, command string, args ...string) {
	l.t.Helper()
	lines := must(l.Do(command, args...).AsStrSlice())(l.t)
	require.Len(l.t, lines, len(patterns), "%s %q", command, args)
	for i, pattern := range patterns {
		require.Regexp(l.t, "^"+pattern+"$", lines[i])
	}
}

func TestFormatOfALockAndItsQueue(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	name, stem := l.pinned()
	rw := rlock.NewRW(l.Client(rcoord.WithLabel("label")), name)
	held, h := take(l.ctx, t, rw.Lock)
	l.requireLines([]string{ownerPattern}, "HKEYS", name)
	l.requireLines([]string{"1"}, "HVALS", name)
	require.Equal(t, must(rw.Fence(held))(t), l.Int("GET", "redisson_lock_token:"+name))

	reader := enqueue(l.ctx, l, name, "lock", rw.RLock)
	enqueue(l.ctx, l, name, "lock", rw.Lock)
	l.requireLines([]string{`30000 1 0 \d+ ` + inboxPattern + ownerPattern, `30000 0 0 \d+ ` + inboxPattern + ownerPattern}, "ZRANGE", stem+"lock-queue", "0", "-1")
	l.requireLines([]string{inboxPattern}, "ZRANGE", stem+"lock-alive", "0", "-1")

	require.NoError(t, h.Unlock(l.ctx))
	admitted(t, reader)
	l.requireLines([]string{"rcoord:readers", "used", "1:" + ownerPattern}, "ZRANGE", name, "0", "-1")
}

func TestFormatOfAGrantToATicketWrittenByHand(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	name, stem := l.pinned()
	_, h := take(l.ctx, t, rlock.New(l.Client(), name).Lock)

	inbox, subscribed, grants := l.Name("inbox"), make(chan struct{}, 2), make(chan string, 2)
	ctx, cancel := context.WithCancel(rueidis.WithOnSubscriptionHook(l.ctx, func(rueidis.PubSubSubscription) { subscribed <- struct{}{} }))
	defer cancel()
	rdb := l.Redis()
	harness.Go(func() error {
		return rdb.Receive(ctx, rdb.B().Subscribe().Channel(inbox).Build(), func(m rueidis.PubSubMessage) { grants <- m.Message })
	})
	harness.Await(t, "the inbox is subscribed", subscribed)
	l.Do("ZADD", stem+"lock-alive", strconv.FormatInt(time.Now().Add(time.Minute).UnixMilli(), 10), "p"+inbox)
	l.Do("ZADD", stem+"lock-queue", "1", fmt.Sprintf("30000 0 0 %d p%s%s", len(inbox)+1, inbox, otherOwner))

	require.NoError(t, h.Unlock(l.ctx))
	l.requireLines([]string{otherOwner}, "HKEYS", name)
	require.Regexp(t, `^g 7 3000 \d{16}$`, harness.Await(t, "the grant is published", grants))
}

func TestFormatOfATransfer(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	name, _ := l.pinned()
	mutex := rlock.New(l.Client(), name)
	l.Do("HSET", name, "token:0:transferred", "1")
	_, h, err := mutex.Resume(l.ctx, "token")
	require.NoError(t, err)
	l.requireLines([]string{must(h.Transfer(l.ctx, time.Minute))(t) + ":0:transferred"}, "HKEYS", name)
}

func TestFormatOfASemaphore(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	name, stem := l.pinned()
	l.Do("ZADD", name, "-1700000000000000", "rcoord:semaphore", "-5", "limit", "-3", "used",
		strconv.FormatInt(time.Now().Add(time.Minute).UnixMilli(), 10), "3:"+otherOwner)
	s := rsemaphore.New(l.Client(rcoord.WithLabel("label")), name, 5)
	require.NoError(t, refusal(s.Acquire(l.ctx, 1)))
	require.NoError(t, s.SetLimit(l.ctx, 6))
	l.requireLines([]string{"rcoord:semaphore", "set-limit", "used", "1:" + ownerPattern, "3:" + otherOwner}, "ZRANGE", name, "0", "-1")
	require.EqualValues(t, 2, must(s.Available(l.ctx))(t))

	enqueue(l.ctx, l, name, "semaphore", func(ctx context.Context) (context.Context, *rsemaphore.Permit, error) { return s.Acquire(ctx, 3) })
	l.requireLines([]string{`30000 3 5 \d+ ` + inboxPattern + ownerPattern}, "ZRANGE", stem+"semaphore-queue", "0", "-1")
}

func TestFormatOfACounter(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	name, stem := l.pinned()
	l.Do("SET", name, "5")
	require.NoError(t, rsemaphore.NewCounter(l.Client(rcoord.WithLabel("label")), name).Acquire(l.ctx, 2))
	require.Equal(t, "3", l.text("GET", name))
	require.Equal(t, "counter", l.text("HGET", stem+"meta", "kind"))
	l.requireLines([]string{"took " + ownerPattern}, "ZRANGE", stem+"counter-marks", "0", "-1")
}

func TestFormatOfALatch(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	name, stem := l.pinned()
	l.Do("SET", name, "2")
	l.Do("HSET", stem+"meta", "kind", "latch", "round", "41", "count", "2", "deadline", "0")
	l.Do("SADD", stem+"latch-done", "a")
	latch := rcountdown.New(l.Client(), name)
	require.NoError(t, latch.Done(l.ctx, "a"))
	require.NoError(t, latch.Done(l.ctx, "b"))
	require.Equal(t, "1", l.text("GET", name))
	require.NoError(t, latch.Abort(l.ctx, "why"))
	require.True(t, must(latch.TrySetCount(l.ctx, 1))(t))
	require.NoError(t, latch.CountDown(l.ctx))
	l.requireLines([]string{"42", "aborted:why", "zero"}, "HMGET", stem+"meta", "round", "end:41", "end:42")
}
