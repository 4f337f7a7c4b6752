package rate

import (
	"time"

	"github.com/rcoord/rcoord/internal/store"
)

// demand is so many units of a rate limiter.
type demand struct {
	store.Rate
	units int64
}

// The bounds of a demand's precision. The lower one leaves room for the scheduler.
const minPrecision, maxPrecision = 20 * time.Millisecond, time.Second

// precision is how closely turns are kept.
func (d demand) precision() time.Duration {
	return min(max(d.RefillTime(d.Burst)/10, minPrecision), maxPrecision)
}

// missedAfter is how late a call may go. A later one would come too close to the turns that follow.
func (d demand) missedAfter() time.Duration {
	if d.Kind == store.WindowRate {
		return d.precision()
	}
	// A smooth limiter is empty at a booked turn. So all that has come due since then, with these
	// units, is within a burst until the rest of a burst has come back.
	return max(d.precision(), d.RefillTime(d.Burst-d.units))
}
