package store

import (
	"math/bits"
	"strconv"
	"strings"
	"time"

	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/keys"
)

// The bounds of a Rate. Within them, all that its scripts count is exact in Lua.
const (
	maxUnits = 1_000_000_000_000
	minPer   = time.Millisecond
	maxPer   = 10 * 366 * 24 * time.Hour
	// MaxPatience is the furthest off that a turn is given.
	MaxPatience = 5 * maxPer
)

// The kinds of rate limiter. They have no holds and no queue: a caller who will wait is told its turn.
var (
	SmoothRate = &Kind{Primitive: "rate", family: "rate"}
	WindowRate = &Kind{Primitive: "rate", family: "window"}
)

// MaxPeriods is how many periods a name can have in use at once. ops/take.lua has the same number.
const MaxPeriods = 5

var (
	takeSmooth  = newScript("rate", read("fast/smooth", "lib/prelude", "lib/counts", "kinds/smooth", "ops/take")...)
	takeWindow  = newScript("window", read("fast/window", "lib/prelude", "lib/counts", "kinds/window", "ops/take")...)
	smoothUsage = newScript("usage", read("lib/prelude", "lib/counts", "kinds/smooth", "ops/usage")...)
	windowUsage = newScript("usage", read("lib/prelude", "lib/counts", "kinds/window", "ops/usage")...)
	readClock   = newScript("clock", read("lib/prelude", "ops/clock")...)
	resetRate   = SmoothRate.script("reset", "lib/dedupe")
)

// countKeys returns the keys that lib/counts.lua expects. They are cut from one string, since every call needs them.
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

// Rate is a limiter that admits N units in Per, and up to Burst at once.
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
// is never used again; it is not needed without patience.
func (r Rate) Take(n int64, patience time.Duration, waiter string) Request {
	request := r.request(n, patience.Microseconds(), waiter)
	request.Acked = true
	request.AckedOnlyIfStrict = true
	return request
}

// GiveBack gives up the turn that a Verdict's Booking stands for.
func (r Rate) GiveBack(booking string) Request { return r.request(1, -1, booking).AsCleanup() }

func (r Rate) request(n, patience int64, waiter string) Request {
	request := Request{Keys: r.countKeys(), KeyAlone: true}
	if r.Kind == WindowRate {
		per := (r.Per + time.Microsecond - 1).Microseconds()
		request.Script = takeWindow
		request.Args = []string{itoa(patience), waiter, itoa(n), itoa(r.N), itoa(per)}
		return request
	}
	cost, costPart := r.worth(n)
	burst, burstPart := r.worth(r.Burst)
	request.Script = takeSmooth
	request.Args = []string{
		itoa(patience), waiter, itoa(n), itoa(r.N) + "/" + itoa(int64(r.Per)) + "/" + itoa(r.Burst),
		itoa(r.parts()), itoa(cost), itoa(costPart), itoa(burst), itoa(burstPart),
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
	micros, _ := r.worth(n)
	return time.Duration(micros) * time.Microsecond
}

// parts is how finely a microsecond is divided, so that a unit is worth Per parts exactly.
func (r Rate) parts() int64 { return r.N * int64(time.Microsecond) }

// worth returns the time in which n units come back, as microseconds and parts.
func (r Rate) worth(n int64) (micros, parts int64) { return mulDiv(n, int64(r.Per), 0, r.parts()) }

// mulDiv divides a*b+c by d. None is negative, and the quotient fits.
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
	for _, kind := range []*Kind{SmoothRate, WindowRate} {
		siblings := Object{kind, r.Key}.countKeys()[1:]
		request.Keys = append(request.Keys, siblings...)
	}
	return request.AsCleanup()
}

// Verdict is the answer to Take. Its times count from when the script ran.
type Verdict struct {
	// Taken is false if the turn is too late. It is false too for a later turn while BooksIn is not 0:
	// the caller may ask again when either time has come.
	Taken     bool
	Turn      time.Duration // of the units asked for
	Next      time.Duration // of as many again, or Turn if they were not taken
	Full      time.Duration // when nothing is in use any more
	Remaining int64
	Booking   string        // set if they were taken for a later turn
	BooksIn   time.Duration // when turns can be booked, which is later while a higher limit is in use
	RanAt     time.Time     // by the server's clock
}

// Verdict reads the reply to Take.
func (r Rate) Verdict(reply Value) (Verdict, error) {
	f := reply.Items
	if len(f) != 8 {
		return Verdict{}, reply.unexpected("rate")
	}
	micros := func(v Value) time.Duration { return time.Duration(v.Int) * time.Microsecond }
	v := Verdict{Taken: f[0].Int == 1, Turn: micros(f[1]), Next: micros(f[2]), Full: micros(f[3]), Booking: f[5].Text}
	v.BooksIn = micros(f[6])
	v.RanAt = f[7].Clock()
	if r.Kind == WindowRate {
		v.Remaining = f[4].Int
		return v, nil
	}
	owed, part := f[3].Int, f[4].Int
	if burst, _ := r.worth(r.Burst); part >= 0 && owed <= burst {
		used, _ := mulDiv(owed, r.parts(), part+int64(r.Per)-1, int64(r.Per))
		v.Remaining = max(r.Burst-used, 0)
	}
	if part != 0 {
		v.Full += time.Microsecond
	}
	return v, nil
}
