package suite

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/integration/internal/proxy"
)

// traffic is what callers cause. A client looks for a replica whether or not it has any.
func traffic(c proxy.Command) bool { return !proxy.Housekeeping()(c) && !proxy.Named("INFO")(c) }

func (s *scene) hasReplica() bool { return s.Topology != harness.Standalone || s.Flavour.Replicas }

func TestUncontendedHoldIsTwoRoundTripsAndLeavesNoKey(t *testing.T) {
	const holds = 10
	each(t, leased, func(t *testing.T, s *scene) {
		a, link := s.proxied()
		s.warm(a)
		link.ResetLog()
		for range holds {
			s.unlock(s.lock(s.gate(a)))
		}
		requests := 2
		if s.hasReplica() {
			requests += 2 // The grant is confirmed, and a WAIT goes with that.
		}
		require.Len(t, link.Commands(traffic), requests*holds*len(s.p.members(s.name)))
		require.Empty(t, s.Keys())
	})
}

func TestNestedHoldIsNoRoundTrip(t *testing.T) {
	each(t, locks, func(t *testing.T, s *scene) {
		a, link := s.proxied()
		outer := s.lock(s.gate(a))
		link.ResetLog()
		for range 10 {
			require.NoError(t, s.gate(a).do(outer.ctx, func(inner context.Context) error { return s.gate(a).tryDo(inner, nothing) }))
		}
		require.Empty(t, link.Commands(s.scripts()))
		s.unlock(outer)
	})
}

// The counts are the server's own, which is why it is a private one.
func TestSixteenClientsCostTwoScriptsAHoldOrThreeWithAReplica(t *testing.T) {
	const rounds = 15
	s := newScene(t, harness.Private(t, harness.Spec{Topology: harness.Standalone}), mutex)
	clients := make([]*rcoord.Client, 16)
	for i := range clients {
		clients[i] = s.client()
	}
	contend := func(one *scene, rounds int) {
		together(t, len(clients), func(i int) (err error) {
			for round := 0; round < rounds && err == nil; round++ {
				err = one.gate(clients[i]).do(s.ctx, nothing)
			}
			return err
		})
	}
	// A client subscribes at its first wait, and then looks once more.
	reopen := s.shut(s.client())
	var waits []<-chan error
	for _, c := range clients {
		waits = append(waits, s.pass(s.ctx, c))
	}
	s.awaitWaiters(len(clients))
	reopen()
	for _, pending := range waits {
		s.passed(pending)
	}

	scripts := 2.0
	if s.hasReplica() {
		scripts++ // WAIT covers only its own connection's writes, so a waiter that is handed the lock writes once more.
	}
	for _, p := range (table{mutex, fair, writer, semaphore}) {
		require.NoError(t, s.ResetCalls())
		contend(s.on(p, p.name), rounds)
		calls, err := s.Calls()
		require.NoError(t, err)
		holds := len(clients) * rounds
		t.Logf("%s: %d scripts and %d messages for %d holds", p.name, calls.Scripts(), calls["publish"], holds)
		require.GreaterOrEqual(t, calls.Scripts(), 2*holds, p.name)
		require.LessOrEqual(t, float64(calls.Scripts())/float64(holds), scripts+0.2, p.name)
	}
}

// The waiters are in a process of their own, so that its processor time is theirs.
func TestParkedWaitersSendOnlyHeartbeats(t *testing.T) {
	t.Parallel()
	const window, goroutines = 10 * time.Second, 100
	s := newScene(t, harness.New(t), mutex)
	a, link := s.client(), s.Proxy()
	args := []string{"1", "100"}
	var scenes []*scene
	for _, p := range waiting {
		if p == setNX && !s.Tracking() {
			continue // It polls, as its documentation says.
		}
		one := s.on(p, p.name)
		one.shut(a)
		scenes, args = append(scenes, one), append(args, p.name, one.name)
	}
	parked := s.ProxiedWorker(link, waitJob.Name, args...)
	for _, one := range scenes {
		one.awaitWaiters(one.p.ticketsFor(goroutines))
	}
	harness.Eventually(t, "the waiters have settled", func() bool {
		link.ResetLog()
		time.Sleep(moment)
		return link.Count(traffic) <= len(scenes)
	})
	used := func() time.Duration {
		parked.Send("")
		d, err := time.ParseDuration(parked.Next())
		require.NoError(t, err)
		return d
	}

	all, err := s.Primaries()
	require.NoError(t, err)
	primaries := len(all)
	before, began := used(), time.Now()
	link.ResetLog()
	harness.Never(t, window, "a wait ends", parked.Lines())
	for _, one := range scenes {
		rate := float64(link.Count(traffic, proxy.Touching(one.name))) / time.Since(began).Seconds()
		t.Logf("%s: %.2f commands a second", one.p.name, rate)
		require.InDelta(t, 1, rate, 0.35, one.p.name)
	}
	// Under Sentinel the client also asks, once a second, whether its subscriber is on the primary.
	require.LessOrEqual(t, link.Count(traffic, proxy.Not(proxy.Touching(s.Prefix))), int(time.Since(began)/heartbeat)+2)
	require.LessOrEqual(t, link.Count(proxy.Named("INFO")), primaries*(int(time.Since(began)/(900*time.Millisecond))+1))
	spent := used() - before
	t.Logf("processor time: %v", spent)
	require.Less(t, spent, window/20)
}
