//go:build unix

package faults

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/rsemaphore"
)

const (
	// stocks is the start of each Counter's name.
	stocks = "stock"
	// season is how long the workers share one Counter. Calls without a verdict blur its total,
	// so each has few calls.
	season = instant(500 * time.Millisecond)
)

// trade makes one call on the Counter of the season. Takers want more than is given, so they queue.
func (w *worker) trade(call int, rng *rand.Rand) {
	const ms = time.Millisecond
	time.Sleep(between(rng, 0, 30*ms))
	n, wait, deadline, take := 1+rng.Int64N(9), between(rng, 0, 60*ms), forever, oneIn(rng, 2)
	if oneIn(rng, 8) {
		deadline = between(rng, 0, 30*ms)
	}
	ctx, cancel := context.WithTimeout(context.Background(), deadline)
	defer cancel()

	e := event{Verb: changing, Object: fmt.Sprintf("%s:%d", stocks, now()/season), ID: fmt.Sprintf("%d.%s.%d", w.Process, stocks, call), N: n}
	counter := rsemaphore.NewCounter(w.client, w.Namespace.stock(e.Object), rsemaphore.WithWait(wait))
	change, documented := counter.Release, []error{rcoord.ErrUnavailable, rcoord.ErrUnknownOutcome, context.DeadlineExceeded}
	if take {
		n += 2
		e.N, change, documented = -n, counter.Acquire, append(documented, rcoord.ErrNotAcquired)
	}
	w.say(e)
	err := change(ctx, n)
	e.Verb = changed
	if w.failed("change a counter", err, documented...) {
		switch e.Text = err.Error(); {
		case errors.Is(err, rcoord.ErrUnknownOutcome), take && w.Failovers: // A failover can undo the giving back.
			e.Verb = note
		case take:
			e.Verb = forgone
		default:
			e.Verb = unchanged
		}
	}
	w.say(e)
}

// readStocks returns the value of each Counter that the workers have used.
func (tr *trial) readStocks() map[string]int64 {
	values := map[string]int64{}
	for _, e := range tr.history.all() {
		if _, read := values[e.Object]; e.Verb == changing && !read {
			values[e.Object] = tr.env.Int("GET", tr.namespace.stock(e.Object))
		}
	}
	return values
}
