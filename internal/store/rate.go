package store

import (
	"math/bits"
	"strconv"
	"strings"
	"time"

	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/keys"
)

// The bounds of a Rate. Within them, every number that its scripts compute is exact in Lua.
const (
	maxUnits = 1_000_000_000_000
	minPer   = time.Millisecond
	maxPer   = 10 * 366 * 24 * time.Hour
	// MaxPatience is the longest time that a caller can be told to wait.
	MaxPatience = 5 * maxPer
)

const rateMarker = "rcoord:rate"

// MaxPeriods is how many periods a name can have in use at once. ops/take.lua has the same number.
const MaxPeriods = 5

var (
	takeSmooth = newScript("rate", read("fast/smooth", "lib/prelude", "lib/counts", "kinds/smooth", "ops/take")...)
	takeWindow = newScript("window", read("fast/window", "lib/prelude", "lib/counts", "kinds/window", "ops/take")...)
	readClock  = newScript("clock", read("lib/prelude", "ops/clock")...)
	resetRate  = newScript("reset", read("lib/prelude", "lib/dedupe", "ops/reset")...)
)

// countKeys returns the keys that lib/counts.lua expects. Every call needs them, so they are cut from
// one string, which costs one allocation.
func (o Object) countKeys() []string {
	stem := keys.AppendStem(make([]byte, 0, 128), o.Key)
	var b strings.Builder
	b.Grow(MaxPeriods * (len(stem) + len(o.family) + len("-1")))
	all := make([]string, 1, 1+MaxPeriods)
	all[0] = o.Key
	for i := range MaxPeriods {
		start := b.Len()
		b.Write(stem)
		b.WriteString(o.family)
		b.WriteByte('-')
		b.WriteString(strconv.Itoa(i + 1))
		all = append(all, b.String()[start:])
	}
	return all
}

// Rate is a limiter that admits N units in Per, and up to Burst together.
type Rate struct {
	Object
	N, Burst int64
	Per      time.Duration
}

// Check returns an ErrInvalid unless the numbers are within bounds.
func (r Rate) Check() error {
	switch {
	case r.N < 1 || r.N > maxUnits:
		return errs.Invalid("n is %d; it must be from 1 to 10^12", r.N)
	case r.Per < minPer || r.Per > maxPer:
		return errs.Invalid("per is %v; it must be from 1 ms to ten years", r.Per)
	case r.Burst < 1 || r.Burst > maxUnits:
		return errs.Invalid("the burst is %d; it must be from 1 to 10^12", r.Burst)
	case float64(r.Burst)/float64(r.N)*float64(r.Per) > float64(maxPer):
		return errs.Invalid("a burst of %d would take over ten years to come back", r.Burst)
	}
	return nil
}

// Take asks for n units, from 1 to Burst, if their turn comes within patience. waiter is a name that
// is never used again. It is not needed if patience is 0.
func (r Rate) Take(n int64, patience time.Duration, waiter string) Request {
	request := r.request(n, patience.Microseconds(), waiter)
	request.Acked = true
	request.AckedOnlyIfStrict = true
	return request
}

// GiveBack gives up the turn that a Verdict's Booking stands for.
func (r Rate) GiveBack(booking string) Request {
	const giveBack = -1 // In place of the patience, this tells the script to cancel the booking.
	return r.request(1, giveBack, booking).AsCleanup()
}

func (r Rate) request(n, patience int64, waiter string) Request {
	request := Request{Keys: r.countKeys(), KeyAlone: true}
	if r.Kind == WindowRate {
		per := (r.Per + time.Microsecond - 1).Microseconds() // Rounding up never admits too many.
		request.Script = takeWindow
		request.Args = []string{itoa(patience), waiter, itoa(n), itoa(r.N), itoa(per)}
		return request
	}
	costMicros, costParts := r.timeFor(n)
	burstMicros, burstParts := r.timeFor(r.Burst)
	terms := itoa(r.N) + "/" + itoa(int64(r.Per)) + "/" + itoa(r.Burst)
	request.Script = takeSmooth
	request.Args = []string{
		itoa(patience), waiter, itoa(n), terms, itoa(r.partsPerMicro()),
		itoa(costMicros), itoa(costParts),
		itoa(burstMicros), itoa(burstParts),
	}
	return request
}

// NeedsAllKeys reports whether a Take or GiveBack did nothing, because it came with only the main key
// and its period is kept in another. It has to be sent again without KeyAlone.
func (v Value) NeedsAllKeys() bool { return v.Int == -1 }

// ReadClock asks the time of the server that gives the limiter's turns.
func (r Rate) ReadClock() Request { return Request{Script: readClock, Keys: []string{r.Key}} }

// Clock reads the reply to ReadClock.
func (v Value) Clock() time.Time { return time.UnixMicro(v.Int) }

// RefillTime is how long n units take to come back, if they come back evenly.
func (r Rate) RefillTime(n int64) time.Duration {
	micros, _ := r.timeFor(n)
	return time.Duration(micros) * time.Microsecond
}

// partsPerMicro is the number of parts into which a microsecond is divided. It is chosen so that one
// unit takes exactly Per parts to come back, and no rounding error builds up.
func (r Rate) partsPerMicro() int64 { return r.N * int64(time.Microsecond) }

// timeFor returns the time in which n units come back, as microseconds and parts.
func (r Rate) timeFor(n int64) (micros, parts int64) {
	return mulDiv(n, int64(r.Per), 0, r.partsPerMicro())
}

// mulDiv divides a*b+c by d, in 128 bits. No argument may be negative, and the quotient must fit in an int64.
func mulDiv(a, b, c, d int64) (quotient, remainder int64) {
	hi, lo := bits.Mul64(uint64(a), uint64(b))  //nolint:gosec // See above.
	lo, carry := bits.Add64(lo, uint64(c), 0)   //nolint:gosec // See above.
	q, r := bits.Div64(hi+carry, lo, uint64(d)) //nolint:gosec // See above.
	return int64(q), int64(r)                   //nolint:gosec // See above.
}

// Reset forgets all that has been taken at the name, in every period and by either kind.
func (r Rate) Reset() Request {
	request := r.change(resetRate)
	request.AckedOnlyIfStrict = true
	for _, kind := range Kinds {
		if kind.Primitive != r.Primitive {
			continue
		}
		siblings := Object{Kind: kind, Key: r.Key}.countKeys()[1:]
		request.Keys = append(request.Keys, siblings...)
	}
	return request.AsCleanup()
}
