//go:build unix

package faults

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/rcountdown"
)

// conduct runs in the test. It sets one latch after another, each to the number of workers, and
// has every worker count it down and wait for it. When going ends, it finishes the round.
func (tr *trial) conduct(going, alive context.Context, c *rcoord.Client) {
	for round := 1; going.Err() == nil; round++ {
		name := fmt.Sprintf("%s:%d", latches, round)
		// False is as good as true: an earlier try has set it.
		for latch := rcountdown.New(c, tr.namespace.latch(name)); alive.Err() == nil; time.Sleep(retryPause) {
			_, err := latch.TrySetCount(alive, workers)
			if err == nil {
				break
			}
			tr.history.note("%v", err)
		}
		tr.history.add(event{At: now(), Verb: armed, Object: name, N: workers})
		tr.crew.tell(name)
		for alive.Err() == nil && !tr.history.passed(name) {
			time.Sleep(retryPause)
		}
	}
}

// countDown makes the worker's contribution to a latch, after a delay in which one that counted
// twice would open it.
func (w *worker) countDown(name string, rng *rand.Rand) {
	ctx, latch := context.Background(), rcountdown.New(w.client, w.Namespace.latch(name))
	named := oneIn(rng, 2)
	time.Sleep(between(rng, 0, 150*time.Millisecond))
	for try := 1; ; try++ {
		var err error
		id := fmt.Sprintf("%d.%d", w.Process, try)
		if named {
			id = fmt.Sprint("worker ", w.Worker)
			w.say(event{Verb: counting, Object: name, ID: id})
			err = latch.Done(ctx, id)
		} else {
			w.say(event{Verb: counting, Object: name, ID: id})
			err = latch.CountDown(ctx)
		}
		if !w.failed("count down", err, rcoord.ErrUnavailable, rcoord.ErrUnknownOutcome) {
			return
		}
		if !named && !errors.Is(err, rcoord.ErrUnknownOutcome) {
			w.say(event{Verb: uncounted, Object: name, ID: id, Text: err.Error()})
		}
		time.Sleep(retryPause)
	}
}

func (w *worker) await(name string) {
	latch := rcountdown.New(w.client, w.Namespace.latch(name))
	for w.failed("wait", latch.Wait(context.Background()), rcoord.ErrUnavailable) {
		time.Sleep(retryPause)
	}
	w.say(event{Verb: opened, Object: name})
}
