package virtualtime_test

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/rueidis"
	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/virtual"
	"github.com/rcoord/rcoord/ronce"
)

const keep = time.Hour

var errLoad = errors.New("the database is down")

// loader is a function for ronce, which returns the number of its run.
type loader struct {
	takes time.Duration
	err   error
	runs  atomic.Int64
	ended atomic.Pointer[time.Time]
}

func (l *loader) load(ctx context.Context) (int64, error) {
	run := l.runs.Add(1)
	defer func() { l.ended.Store(new(time.Now())) }()
	select {
	case <-time.After(l.takes):
		return run, l.err
	case <-ctx.Done():
		return 0, context.Cause(ctx)
	}
}

func results(c *client) *ronce.Group[int64] { return ronce.New[int64](c.Client, "", keep) }

// asking is a call of Do.
type asking struct {
	*call
	run int64
}

func ask(ctx context.Context, c *client, l *loader) *asking {
	a := &asking{}
	a.call = start(func() (err error) {
		a.run, err = results(c).Do(ctx, name, l.load)
		return err
	})
	return a
}

// gets requires a call to return the result of a run, in limit at most.
func (w *world) gets(run int64, limit time.Duration, a *asking) {
	w.Helper()
	require.NoError(w, w.returns(limit, a.call))
	require.Equal(w, run, a.run)
}

// settle starts a call, and returns once it runs or waits.
func settle(ctx context.Context, c *client, l *loader) *asking {
	defer time.Sleep(settled)
	return ask(ctx, c, l)
}

func finishing(args []string) bool {
	return virtual.Script(name)(args) && slices.Contains(args, "finish")
}

func TestOnceServesAStampedeWithOneRun(t *testing.T) {
	each(t, []error{nil, errLoad}, func(t *testing.T, failure error) {
		bubbles(t, []time.Duration{0, 200 * time.Microsecond}, func(w *world, apart time.Duration) {
			clients, l := []*client{w.client(), w.client(), w.connect(false)}, &loader{takes: 200 * ms, err: failure}
			var calls []*asking
			for i := range 900 {
				calls = append(calls, ask(w.ctx, clients[i%3], l))
				time.Sleep(apart)
			}
			ran := 0
			for _, a := range calls {
				err := w.returns(time.Second, a.call)
				require.LessOrEqual(w, a.at.Sub(*l.ended.Load()), 50*ms)
				if failure == nil {
					w.gets(1, 0, a)
				} else if _, waited := errors.AsType[*rcoord.AcquireError](err); waited {
					require.ErrorIs(w, err, ronce.ErrFailed)
					require.ErrorContains(w, err, errLoad.Error())
				} else {
					require.ErrorIs(w, err, errLoad)
					ran++
				}
			}
			require.EqualValues(w, 1, l.runs.Load())
			require.Equal(w, failure != nil, ran == 1)
			for _, c := range clients {
				require.LessOrEqual(w, len(c.Requests(virtual.Script(name))), 10, "300 callers share one wait")
			}
			time.Sleep(keep + time.Second)
			require.Empty(w, w.server.Keys())
		})
	})
}

func TestOnceWarmHitsCostNoRoundTrip(t *testing.T) {
	bubble(t, func(w *world) {
		c, l := w.client(), &loader{}
		w.gets(1, promptly, ask(w.ctx, w.client(), l))
		w.gets(1, promptly, ask(w.ctx, c, l))
		all := func([]string) bool { return true }
		require.NotEmpty(w, c.Requests(all))
		for range 100 {
			w.gets(1, 0, ask(w.ctx, c, l))
		}
		require.Empty(w, c.Requests(all))

		time.Sleep(w.left(name) - 100*ms)
		w.gets(1, promptly, ask(w.ctx, c, l))
		time.Sleep(100*ms + roundTrip)
		w.gets(2, promptly, ask(w.ctx, c, l))
	})
}

func TestOnceForgetReachesEveryClient(t *testing.T) {
	bubbles(t, []string{"own", "other", "other that is deaf"}, func(w *world, who string) {
		c, l := w.client(), &loader{}
		w.gets(1, promptly, ask(w.ctx, w.client(), l))
		w.gets(1, promptly, ask(w.ctx, c, l))
		forgetter, lag := c, map[string]time.Duration{"other": roundTrip, "other that is deaf": time.Second}[who]
		if c.DropPushes(who != "other"); who != "own" {
			forgetter = w.client()
		}
		require.NoError(w, results(forgetter).Forget(w.ctx, name))
		time.Sleep(lag)
		w.gets(2, promptly, ask(w.ctx, c, l))
	})
}

func TestOnceForgottenRunGoesOnAloneAndIsNotShared(t *testing.T) {
	bubble(t, func(w *world) {
		a, b, l := w.client(), w.client(), &loader{takes: 2 * time.Second}
		runner, waiters := settle(w.ctx, a, l), []*asking{settle(w.ctx, b, l)}
		require.NoError(w, results(b).Forget(w.ctx, name))
		waiters = append(waiters, settle(w.ctx, a, l))
		require.EqualValues(w, 1, l.runs.Load())
		w.gets(1, l.takes, runner)
		for _, waiter := range waiters {
			w.gets(2, l.takes+promptly, waiter)
		}
	})
}

func TestOnceCallAfterAForgetDoesNotShareAnEarlierAnswer(t *testing.T) {
	bubble(t, func(w *world) {
		a, b, l := w.client(), w.client(), &loader{}
		w.gets(1, promptly, ask(w.ctx, a, l))
		require.NoError(w, results(b).Forget(w.ctx, name)) // For a second, b asks by script alone.
		w.gets(2, promptly, ask(w.ctx, b, l))
		b.SetLatency(virtual.Latency, 100*ms)
		early := ask(w.ctx, b, l)
		time.Sleep(10 * ms)
		require.NoError(w, results(a).Forget(w.ctx, name))
		late := ask(w.ctx, b, l)
		w.gets(2, time.Second, early)
		w.gets(3, time.Second, late)
	})
}

// Its client has yet to hear of the failure when the next call comes.
func TestOnceFailureIsOnlyForThoseWhoWaited(t *testing.T) {
	bubble(t, func(w *world) {
		a, b, failing := w.client(), w.client(), &loader{takes: 2*settled + 10*ms, err: errLoad}
		runner, waiter := settle(w.ctx, a, failing), settle(w.ctx, b, failing)
		b.DropPushes(true)
		require.ErrorIs(w, w.returns(settled, runner.call), errLoad)
		next := ask(w.ctx, b, &loader{})
		require.ErrorIs(w, w.returns(heartbeat, waiter.call), ronce.ErrFailed)
		w.gets(1, promptly, next)
	})
}

func TestOnceOneWaiterTakesOver(t *testing.T) {
	bubbles(t, []string{"out of time", "closed", "dead", "deleted"}, func(w *world, runnerIs string) {
		a, b, c, l := w.client(), w.client(), w.client(), &loader{takes: time.Minute}
		ctx, cancel := context.WithCancel(w.ctx)
		if runnerIs == "out of time" {
			cancel()
			ctx, cancel = context.WithTimeout(w.ctx, 10*time.Second)
		}
		defer cancel()
		runner := settle(ctx, a, l)
		waiters := []*asking{settle(w.ctx, b, l), settle(w.ctx, c, l), settle(w.ctx, b, l)}
		want, limit := rcoord.ErrLost, promptly
		switch runnerIs {
		case "out of time":
			want, waiters = context.DeadlineExceeded, append(waiters, settle(w.ctx, a, l))
			limit = 2 * promptly
			<-ctx.Done()
		case "closed":
			want = rcoord.ErrClosed
			require.NoError(w, a.Close())
		case "dead":
			limit = w.left(name) + 100*ms
			a.BlackHole()
		default:
			limit = 250 * ms // As for any hold that is a second old.
			time.Sleep(time.Second)
			w.server.Do("DEL", name)
		}
		deadline := time.Now().Add(limit)
		require.ErrorIs(w, w.returns(limit, runner.call), want)
		time.Sleep(time.Until(deadline))
		require.EqualValues(w, 2, l.runs.Load())
		for _, waiter := range waiters {
			w.gets(2, l.takes+promptly, waiter)
		}
	})
}

func TestOnceResultOfALostLeaseIsNotKept(t *testing.T) {
	bubble(t, func(w *world) {
		l := &loader{}
		got, err := results(w.client()).Do(w.ctx, name, func(context.Context) (int64, error) {
			w.server.Do("DEL", name)
			w.gets(1, promptly, ask(w.ctx, w.client(), l))
			return 7, nil
		})
		require.ErrorIs(w, err, rcoord.ErrLost)
		require.EqualValues(w, 7, got)
		w.gets(1, promptly, ask(w.ctx, w.client(), l))
	})
}

func TestOnceWritesTakeEffectOnce(t *testing.T) {
	bubbles(t, []virtual.Fault{virtual.DropReply, virtual.MuteReply, virtual.HoldRequest, virtual.HoldRequestAndBreak}, func(w *world, fault virtual.Fault) {
		c, l := w.client(), &loader{}
		stored := c.Trap(fault, finishing)
		w.gets(1, 3*time.Second, ask(w.ctx, c, l))
		time.Sleep(10 * time.Second)
		left := w.left(name)
		stored.Deliver()
		require.Equal(w, left, w.left(name))

		forgot := c.Trap(fault, virtual.Script(name))
		require.NoError(w, results(c).Forget(w.ctx, name))
		require.EqualValues(w, -1, stored.Deliver().Int)
		w.gets(2, 3*time.Second, ask(w.ctx, c, l))
		forgot.Deliver()
		w.gets(2, promptly, ask(w.ctx, w.client(), l))
	})
}

func TestOnceInAnOutage(t *testing.T) {
	bubbles(t, outages, func(w *world, o outage) {
		b, l := w.client(), &loader{takes: 15 * time.Second}
		runner, waiter := settle(w.ctx, w.client(), l), settle(w.ctx, b, l)
		end := w.begin(o, b)
		time.Sleep(time.Second) // The cache has expired.
		require.ErrorIs(w, w.returns(5*time.Second, ask(w.ctx, b, l).call), rcoord.ErrUnavailable)
		w.notFor(5*time.Second, "the waiter gives up", waiter.done)
		end()
		w.gets(1, l.takes, runner)
		w.gets(1, promptly, waiter)
	})
}

func TestOnceSaysWhenAResultMayNotHaveBeenKept(t *testing.T) {
	bubble(t, func(w *world) {
		c := w.client()
		got, err := results(c).Do(w.ctx, name, func(context.Context) (int64, error) {
			c.BlackHole()
			return 7, nil
		})
		require.ErrorIs(w, err, rcoord.ErrUnknownOutcome)
		require.EqualValues(w, 7, got)
	})
}

func TestOnceWaitersSendAHeartbeatAndLeaveNothing(t *testing.T) {
	bubble(t, func(w *world) {
		b, l := w.client(), &loader{takes: time.Hour}
		settle(w.ctx, w.client(), l)
		ctx, cancel := context.WithTimeout(w.ctx, time.Minute)
		defer cancel()
		var waiters []*asking
		for range 50 {
			waiters = append(waiters, ask(ctx, b, l))
		}
		for _, waiter := range waiters {
			require.ErrorIs(w, w.returns(time.Minute, waiter.call), rcoord.ErrNotAcquired)
		}
		time.Sleep(promptly)
		require.InDelta(w, 60, len(b.Requests(virtual.Script(name))), 5)
		require.Len(w, w.server.Keys(), 1)
	})
}

func TestOnceCallAfterAForgetDoesNotShareASlowRead(t *testing.T) {
	bubble(t, func(w *world) {
		c, l := w.client(), &loader{}
		w.gets(1, promptly, ask(w.ctx, c, l))
		time.Sleep(2 * time.Second)
		c.SetLatency(virtual.Latency, 2*time.Second)
		impatient, giveUp := context.WithCancel(w.ctx)
		ask(impatient, c, l)
		time.Sleep(promptly)
		giveUp() // Its read stays in flight.
		c.SetLatency(virtual.Latency, virtual.Latency)
		require.NoError(w, results(c).Forget(w.ctx, name))
		time.Sleep(1900 * ms)
		w.gets(2, time.Second, ask(w.ctx, c, l))
	})
}

func TestOnceResultOutlastsAnOutageThatItsLeaseDoes(t *testing.T) {
	bubbles(t, outages, func(w *world, o outage) {
		c, l := w.client(), &loader{}
		var end func()
		var waiter *asking
		_, err := results(c).Do(w.ctx, name, func(context.Context) (int64, error) {
			waiter = settle(w.ctx, w.client(), l)
			c.Kill() // Or the request would get through as the outage ends.
			end = w.begin(o, c)
			return 7, nil
		})
		require.ErrorIs(w, err, rcoord.ErrUnavailable)
		time.Sleep(lease / 2)
		end()
		w.gets(7, 5*time.Second, waiter)
		require.ErrorIs(w, err, rcoord.ErrUnknownOutcome)
	})
}

func TestOnceResultIsGivenUpWithItsLease(t *testing.T) {
	bubble(t, func(w *world) {
		c, l := w.client(), &loader{}
		_, err := results(c).Do(w.ctx, name, func(context.Context) (int64, error) {
			c.Cut()
			return 7, nil
		})
		require.ErrorIs(w, err, rcoord.ErrUnavailable)
		time.Sleep(lease + 5*time.Second)
		c.Heal()
		time.Sleep(time.Minute)
		require.Empty(w, c.Requests(finishing))
		w.gets(1, promptly, ask(w.ctx, c, l))
	})
}

func TestOnceCallerWhoGivesUpFailsNobodyElse(t *testing.T) {
	bubbles(t, []string{"retries", "no retries"}, func(w *world, with string) {
		c, l := w.connectWith(func(o *rueidis.ClientOption) { o.DisableRetry = with == "no retries" }), &loader{}
		w.gets(1, promptly, ask(w.ctx, c, l))
		time.Sleep(2 * time.Second)
		c.SetLatency(virtual.Latency, 10*ms)
		ctx, giveUp := context.WithCancel(w.ctx)
		first := ask(ctx, c, l)
		time.Sleep(ms)
		second := ask(w.ctx, c, l) // It shares the first's read.
		time.Sleep(ms)
		giveUp()
		require.ErrorIs(w, w.returns(0, first.call), context.Canceled)
		w.gets(1, 10*ms, second)
	})
}
