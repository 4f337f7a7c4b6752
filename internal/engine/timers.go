package engine

import (
	"time"

	"github.com/rcoord/rcoord/internal/timeheap"
)

// maxTicks bounds the time for which Tick keeps the mutex.
const maxTicks = 512

// ticker is something with a timer.
type ticker interface{ tick(now time.Time) }

// timer is a field of its ticker, so setting it allocates nothing.
type timer = timeheap.Entry[ticker]

type tickFunc func(now time.Time)

func (fn tickFunc) tick(now time.Time) { fn(now) }

// Tick does what is due.
func (e *Engine) Tick() {
	now := e.lock()
	defer e.unlock(now)
	e.wakeAt = time.Time{}
	for n := 0; n < maxTicks && e.timers.Due(now); n++ {
		due := e.timers.Pop()
		due.tick(now)
	}
}

// runAt has fn run at a time, with the mutex held. It cannot be cancelled.
func (e *Engine) runAt(at time.Time, fn tickFunc) { e.timers.Set(&timer{Value: fn}, at) }

// scheduleWakeUp has Tick called in time for the next timer. It never moves the wake-up later, because
// a Tick with nothing to do is cheaper than resetting a real timer at every release.
func (e *Engine) scheduleWakeUp() {
	next := e.timers.Next()
	if next.IsZero() {
		return
	}
	if e.wakeAt.IsZero() || next.Before(e.wakeAt) {
		e.wakeAt = next
		e.ports.WakeAt(next)
	}
}
