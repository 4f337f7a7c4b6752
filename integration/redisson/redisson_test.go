//go:build interop

package redisson

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/contest"
	"github.com/rcoord/rcoord/integration/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// settle is how long a waiter is watched for getting in when it must not.
const settle = 300 * time.Millisecond

// pair is a Go client and a Java thread on the same servers.
type pair struct {
	*harness.Env
	t      *testing.T
	client *rcoord.Client
	java   thread
}

var scenarios = map[string]func(*testing.T, pair){
	"lock exclusion":        lockExclusion,
	"lock wake-ups":         lockWakeUps,
	"lock with a hash tag":  lockWithHashTag,
	"lock, Java unsharded":  lockWakesUnshardedJava,
	"lock of a dead holder": lockOfDeadHolder,
	"watchdogs":             watchdogs,
	"forceUnlock by Java":   forceUnlockByJava,
	"forceUnlock by Go":     forceUnlockByGo,
	"fencing tokens":        fencingTokens,
	"read-write locks":      readWriteLocks,
	"semaphore values":      semaphoreValues,
	"semaphore wake-ups":    semaphoreWakeUps,
	"semaphore below zero":  semaphoreBelowZero,
	"latch set by Go":       latchSetByGo,
	"latch set by Java":     latchSetByJava,
	"latch ends early":      latchEndsEarly,
	"topics":                topics,
}

func TestRedisson(t *testing.T) {
	harness.NeedsServer(t)
	for _, version := range []string{"3.52.0", "4.8.0"} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			classPath := build(t, version)
			for _, topology := range []harness.Topology{harness.Standalone, harness.Cluster} {
				t.Run(string(topology), func(t *testing.T) {
					env := harness.Private(t, harness.Spec{Topology: topology})
					j := startJVM(t, classPath, env)
					j.thread(t).expect(version, "use", "default")
					beside(t, env, j)
				})
			}
		})
	}
}

func beside(t *testing.T, servers *harness.Env, j *jvm) {
	subtest := func(scenario func(*testing.T, pair)) func(*testing.T) {
		return func(t *testing.T) {
			env := servers.Sub(t)
			scenario(t, pair{Env: env, t: t, client: env.Client(), java: j.thread(t)})
		}
	}
	subtests := map[string]func(*testing.T){}
	for title, scenario := range scenarios {
		subtests[title] = subtest(scenario)
	}
	contest.Together(t, subtests)
	t.Run("shared counter", subtest(sharedCounter))
	require.Empty(t, j.complaints(t), "Java's log")
	t.Run("the log would show a decoding error", subtest(textOnALockChannel))
}

// textOnALockChannel does what rcoord must never do.
func textOnALockChannel(t *testing.T, p pair) {
	name := p.Name("lock")
	p.Do("HSET", name, "someone", "1")
	p.Do("PEXPIRE", name, "30000")
	p.javaWaits(lockChannel(name), "RLock.lock", name)
	p.Do("PUBLISH", lockChannel(name), "released")
	p.Do("SPUBLISH", lockChannel(name), "released")
	harness.Eventually(t, "Java complains", func() bool {
		return slices.ContainsFunc(p.java.jvm.complaints(t), func(line string) bool { return strings.Contains(line, "Unable to decode") })
	})
}

// javaWaits starts a call, and returns once Java is blocked in it, listening on channel.
func (p pair) javaWaits(channel, verb string, args ...string) <-chan reply {
	p.t.Helper()
	done := p.java.start(verb, args...)
	harness.Eventually(p.t, "Java has subscribed to "+channel, func() bool { return p.subscribers(channel) > 0 })
	harness.Never(p.t, settle, verb+" has returned", done)
	return done
}

func (p pair) subscribers(channel string) (total int64) {
	primaries, err := p.Primaries()
	require.NoError(p.t, err)
	for _, node := range primaries {
		for _, count := range []string{"NUMSUB", "SHARDNUMSUB"} {
			answer, err := node.Do("PUBSUB", count, channel)
			require.NoError(p.t, err)
			counts, err := answer.AsIntMap()
			require.NoError(p.t, err)
			total += counts[channel]
		}
	}
	return total
}

// javaGetsIn returns the result of a call that must now return promptly.
func (p pair) javaGetsIn(done <-chan reply) string {
	p.t.Helper()
	r := harness.Await(p.t, "Java's waiter is in", done)
	require.NoError(p.t, r.err)
	return r.value
}

// goWaits starts wait, and returns once it has been blocked for a while.
func (p pair) goWaits(wait func(context.Context) error) <-chan error {
	p.t.Helper()
	done := harness.Go(func() error { return wait(p.t.Context()) })
	harness.Never(p.t, settle, "Go's waiter is in", done)
	return done
}

func (p pair) goGetsIn(done <-chan error) {
	p.t.Helper()
	require.NoError(p.t, harness.Await(p.t, "Go's waiter is in", done))
}
