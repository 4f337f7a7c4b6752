package engine

import (
	"slices"
	"time"

	"github.com/rcoord/rcoord/internal/keys"
	"github.com/rcoord/rcoord/internal/store"
)

const (
	// trustRefusal is the longest that a refusal stands, so that another client's Reset is seen.
	trustRefusal = time.Second
	// A client keeps so many bytes of refusals, at about so many for each besides its key, and so many
	// for one name. What does not fit is asked again.
	refusalBytes, refusalSize, refusalsOfName = 4 << 20, 320, 64
)

// refusals is what rate limiters have refused lately. It can only ever refuse.
type refusals struct {
	byKey  map[string][]*refusal
	bytes  int
	resets uint64 // a refusal that was on its way during one may be older than it
	// lastTake has the serial of the latest request that has taken units, for all the keys of one hash.
	// A reply to an earlier request has been overtaken, and may tell of units that are gone.
	lastTake [256]uint64
}

// refusal answers a demand until it can have changed. For a while after that, one caller asks Redis
// and the rest await its answer, or each unit that comes back would bring the whole flood to Redis.
type refusal struct {
	demand
	of         *refusals // nil once dropped
	earliest   time.Time // the turn, by when the request left
	turn, full time.Time // by when the reply came
	booksAt    time.Time // when turns can be booked, by when the reply came
	lapses     time.Time
	remaining  int64
	asking     bool
	line       []*Admission
	timer      timer
}

func (rs *refusals) find(d demand) *refusal {
	for _, r := range rs.byKey[d.Key] {
		if r.demand == d {
			return r
		}
	}
	return nil
}

// Refused returns the refusal that Admit would repeat to a caller without patience, if there is one.
func (e *Engine) Refused(rate store.Rate, n int64) (Outcome, bool) {
	now := e.ports.Now()
	e.mu.Lock()
	defer e.mu.Unlock()
	if r := e.refusals.find(demand{rate, n}); r != nil && r.stands(now) && e.phase == running {
		return r.outcome(now), true
	}
	return Outcome{}, false
}

// learn brings the refusals up to date with the verdict on a request that left at sent.
func (e *Engine) learn(now time.Time, d demand, v store.Verdict, sent time.Time, serial uint64) {
	rs := &e.refusals
	lastTake := &rs.lastTake[int(keys.Slot(d.Key))%len(rs.lastTake)]
	overtaken := serial < *lastTake
	if v.Taken && !overtaken {
		*lastTake = serial
	}

	wasRefused := false
	for _, r := range rs.byKey[d.Key] {
		wasRefused = wasRefused || r.demand == d
		unitsAreGone := v.Taken || r.Rate == d.Rate && v.Remaining < r.remaining
		if r.Per == d.Per && unitsAreGone {
			// It lapses and is not dropped, so that its callers still share one request.
			r.lapses = now
		}
	}
	if !overtaken && (!v.Taken || wasRefused && v.Next > 0) {
		e.remember(now, d, v, sent)
	}
}

// remember keeps a verdict that the demand does not fit now, for a request that left at sent.
func (e *Engine) remember(now time.Time, d demand, v store.Verdict, sent time.Time) {
	rs := &e.refusals
	r := rs.find(d)
	if r == nil {
		if rs.bytes+refusalSize+len(d.Key) > refusalBytes || len(rs.byKey[d.Key]) == refusalsOfName {
			return
		}
		if rs.byKey == nil {
			rs.byKey = map[string][]*refusal{}
		}
		r = &refusal{demand: d, of: rs}
		r.timer.Value = r
		rs.byKey[d.Key] = append(rs.byKey[d.Key], r)
		rs.bytes += refusalSize + len(d.Key)
	}
	r.earliest, r.lapses = sent.Add(v.Next), sent.Add(min(v.Next, trustRefusal))
	r.turn, r.full, r.remaining = now.Add(v.Next), now.Add(v.Full), v.Remaining
	r.booksAt = now.Add(v.BooksIn)
	e.timers.Set(&r.timer, r.lapses.Add(trustRefusal))
}

func (rs *refusals) forget(key string) {
	for _, r := range slices.Clone(rs.byKey[key]) {
		r.drop()
	}
}

func (r *refusal) stands(now time.Time) bool { return now.Before(r.lapses) }

func (r *refusal) outcome(now time.Time) Outcome {
	return Outcome{Remaining: r.remaining, RetryAfter: r.turn.Sub(now), ResetAfter: max(r.full.Sub(now), 0)}
}

func (r *refusal) tick(time.Time) { r.drop() }

// drop leaves the line to the caller who is asking.
func (r *refusal) drop() {
	rs := r.of
	if rs == nil {
		return
	}
	r.of = nil
	r.timer.Remove()
	rs.bytes -= refusalSize + len(r.Key)
	if rest := slices.DeleteFunc(rs.byKey[r.Key], func(other *refusal) bool { return other == r }); len(rest) > 0 {
		rs.byKey[r.Key] = rest
	} else {
		delete(rs.byKey, r.Key)
	}
}
