package realredis_test

import (
	"context"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/rcountdown"
	"github.com/rcoord/rcoord/rlock"
	"github.com/rcoord/rcoord/rsemaphore"
)

// check runs a property, each time on a new name and with the same three clients.
func check(t *testing.T, property func(rt *rapid.T, f *fixture, clients []*rcoord.Client, name string)) {
	f := newFixture(t)
	clients, runs := []*rcoord.Client{f.client(), f.client(), f.client()}, 0
	rapid.Check(t, func(rt *rapid.T) {
		runs++
		run := *f
		run.ctx = rt.Context()
		property(rt, &run, clients, f.Lasting(strconv.Itoa(runs)))
	})
}

// result is harness.Await for a property, which has to fail through rt to be shrunk.
func result[T any](rt *rapid.T, what string, ch <-chan T) (value T) {
	select {
	case value = <-ch:
	case <-time.After(harness.Promptly):
		rt.Fatalf("not promptly: %s", what)
	}
	return value
}

// request is one acquisition, in the model and in fact.
type request struct {
	weight  int64
	cancel  func()
	pending <-chan grant[func(context.Context) error]
	release func(context.Context) error
}

// weighted is the model of the semaphore and the read-write lock: a queue whose head is let in
// whenever it fits.
type weighted struct {
	*fixture
	name, family string
	limit        int64
	holders      []*request
	queue        []*request
}

func (m *weighted) free() int64 {
	free := m.limit
	for _, r := range m.holders {
		free -= r.weight
	}
	return free
}

// settle lets in, or turns away, whom the model does, and requires that the real thing does too.
func (m *weighted) settle(rt *rapid.T) {
	for len(m.queue) > 0 && (m.queue[0].weight <= m.free() || m.queue[0].weight > m.limit) {
		r := m.queue[0]
		m.queue = m.queue[1:]
		g := result(rt, "the head is served", r.pending)
		if r.weight > m.limit {
			require.ErrorIs(rt, g.err, rcoord.ErrInvalid)
			continue
		}
		require.NoError(rt, g.err)
		r.release, m.holders = g.hold, append(m.holders, r)
	}
	for deadline := time.Now().Add(harness.Promptly); m.ticketsOf(m.name, m.family) != len(m.queue); {
		require.True(rt, time.Now().Before(deadline), "Redis has %d tickets and the model %d", m.ticketsOf(m.name, m.family), len(m.queue))
	}
	for _, r := range m.queue {
		require.Empty(rt, r.pending, "a waiter was served out of turn")
	}
}

// actions are those that both primitives have. draw picks a client and a weight.
func (m *weighted) actions(draw func(rt *rapid.T, try bool) (int64, acquirer[func(context.Context) error])) map[string]func(*rapid.T) {
	pick := func(rt *rapid.T, from *[]*request) *request {
		if len(*from) == 0 {
			rt.Skip()
		}
		i := rapid.IntRange(0, len(*from)-1).Draw(rt, "which")
		r := (*from)[i]
		*from = slices.Delete(*from, i, i+1)
		return r
	}
	return map[string]func(*rapid.T){
		"acquire": func(rt *rapid.T) {
			weight, acquire := draw(rt, false)
			ctx, cancel := context.WithCancel(m.ctx)
			m.queue = append(m.queue, &request{weight: weight, cancel: cancel, pending: startGrant(ctx, acquire)})
		},
		"try": func(rt *rapid.T) {
			weight, try := draw(rt, true)
			_, release, err := try(m.ctx)
			if len(m.queue) > 0 || weight > m.free() {
				require.ErrorIs(rt, err, rcoord.ErrNotAcquired)
				return
			}
			require.NoError(rt, err)
			m.holders = append(m.holders, &request{weight: weight, release: release})
		},
		"release": func(rt *rapid.T) { require.NoError(rt, pick(rt, &m.holders).release(m.ctx)) },
		"give up": func(rt *rapid.T) {
			r := pick(rt, &m.queue)
			r.cancel()
			require.ErrorIs(rt, result(rt, "the waiter gives up", r.pending).err, context.Canceled)
		},
	}
}

// drain releases until nobody is left.
func (m *weighted) drain(rt *rapid.T) {
	for ; len(m.holders) > 0; m.settle(rt) {
		require.NoError(rt, m.holders[0].release(m.ctx))
		m.holders = m.holders[1:]
	}
	require.Empty(rt, m.queue)
}

func TestSemaphoreFollowsItsModel(t *testing.T) {
	check(t, func(rt *rapid.T, f *fixture, clients []*rcoord.Client, name string) {
		const built = 4
		m := &weighted{fixture: f, name: name, family: "semaphore", limit: built}
		semaphore := func(rt *rapid.T) *rsemaphore.Semaphore {
			return rsemaphore.New(clients[rapid.IntRange(0, 2).Draw(rt, "client")], name, built)
		}
		actions := m.actions(func(rt *rapid.T, try bool) (int64, acquirer[func(context.Context) error]) {
			s, n := semaphore(rt), rapid.Int64Range(1, m.limit).Draw(rt, "n")
			acquire := s.Acquire
			if try {
				acquire = s.TryAcquire
			}
			return n, func(ctx context.Context) (context.Context, func(context.Context) error, error) {
				held, permit, err := acquire(ctx, n)
				return held, permit.Release, err
			}
		})
		actions["set limit"] = func(rt *rapid.T) {
			m.limit = rapid.Int64Range(1, 2*built).Draw(rt, "limit")
			require.NoError(rt, semaphore(rt).SetLimit(f.ctx, m.limit))
		}
		actions[""] = func(rt *rapid.T) {
			m.settle(rt)
			require.Equal(rt, max(m.free(), 0), max(must(semaphore(rt).Available(f.ctx))(rt), 0))
		}
		rt.Repeat(actions)
		m.drain(rt)
	})
}

func TestRWMutexFollowsItsModel(t *testing.T) {
	check(t, func(rt *rapid.T, f *fixture, clients []*rcoord.Client, name string) {
		const everything = 1 << 20
		m := &weighted{fixture: f, name: name, family: "lock", limit: everything}
		actions := m.actions(func(rt *rapid.T, try bool) (int64, acquirer[func(context.Context) error]) {
			rw := rlock.NewRW(clients[rapid.IntRange(0, 2).Draw(rt, "client")], name)
			weight, lock, tryLock := int64(1), rw.RLock, rw.TryRLock
			if rapid.Bool().Draw(rt, "write") {
				weight, lock, tryLock = everything, rw.Lock, rw.TryLock
			}
			if try {
				lock = tryLock
			}
			return weight, func(ctx context.Context) (context.Context, func(context.Context) error, error) {
				held, h, err := lock(ctx)
				return held, h.Unlock, err
			}
		})
		actions[""] = func(rt *rapid.T) {
			m.settle(rt)
			status := must(rlock.NewRW(clients[0], name).Status(f.ctx))(rt)
			require.Equal(rt, len(m.holders) > 0, status.Locked)
			require.EqualValues(rt, (everything-m.free())%everything, status.Readers)
			require.Equal(rt, len(m.queue), status.Waiters)
		}
		rt.Repeat(actions)
		m.drain(rt)
		require.False(rt, f.exists(name))
	})
}

func TestLatchFollowsItsModel(t *testing.T) {
	check(t, func(rt *rapid.T, f *fixture, clients []*rcoord.Client, name string) {
		var (
			count   int64
			aborted bool
			done    map[string]bool
			waiters = map[int]<-chan error{} // by client
		)
		notSet := rcountdown.ErrNotSet // What a report gets; nil from a set until a delete.
		running := func() bool { return count > 0 && !aborted }
		latch := func(rt *rapid.T) *rcountdown.Latch {
			return rcountdown.New(clients[rapid.IntRange(0, 2).Draw(rt, "client")], name)
		}
		end := func(rt *rapid.T, want error) {
			for _, pending := range waiters {
				require.ErrorIs(rt, result(rt, "a waiter returns", pending), want)
			}
			clear(waiters)
		}
		down := func(rt *rapid.T) {
			if count--; count == 0 {
				end(rt, nil)
			}
		}
		rt.Repeat(map[string]func(*rapid.T){
			"set": func(rt *rapid.T) {
				n := rapid.Int64Range(1, 3).Draw(rt, "n")
				require.Equal(rt, !running(), must(latch(rt).TrySetCount(f.ctx, n))(rt))
				if !running() {
					count, aborted, done = n, false, map[string]bool{}
					notSet = nil
				}
			},
			"count down": func(rt *rapid.T) {
				require.ErrorIs(rt, latch(rt).CountDown(f.ctx), notSet)
				if running() {
					down(rt)
				}
			},
			"done": func(rt *rapid.T) {
				who := rapid.SampledFrom([]string{"a", "b"}).Draw(rt, "participant")
				require.ErrorIs(rt, latch(rt).Done(f.ctx, who), notSet)
				if running() && !done[who] {
					done[who] = true
					down(rt)
				}
			},
			"abort": func(rt *rapid.T) {
				require.ErrorIs(rt, latch(rt).Abort(f.ctx, "why"), notSet)
				aborted = aborted || running()
				end(rt, rcountdown.ErrAborted)
			},
			"delete": func(rt *rapid.T) {
				require.Equal(rt, count > 0, must(latch(rt).Delete(f.ctx))(rt))
				count, aborted = 0, false
				notSet = rcountdown.ErrNotSet
				end(rt, rcountdown.ErrAborted)
			},
			"wait": func(rt *rapid.T) {
				i := rapid.IntRange(0, 2).Draw(rt, "client")
				switch {
				case aborted:
					require.ErrorIs(rt, rcountdown.New(clients[i], name).Wait(f.ctx), rcountdown.ErrAborted)
				case count == 0:
					require.NoError(rt, rcountdown.New(clients[i], name).Wait(f.ctx))
				case waiters[i] == nil:
					waiters[i] = f.waitOn(clients[i], name)
				}
			},
			"": func(rt *rapid.T) {
				require.Equal(rt, count, must(latch(rt).Count(f.ctx))(rt))
				for _, pending := range waiters {
					require.Empty(rt, pending, "a waiter returned while the count ran")
				}
			},
		})
	})
}
