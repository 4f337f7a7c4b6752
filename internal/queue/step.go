package queue

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/script"
	"github.com/rcoord/rcoord/internal/store"
)

const (
	// maxMoves bounds the joins, checks and leaves of one step, each, and so the time for which
	// a step holds up the server.
	maxMoves = 256
	maxPause = 250 * time.Millisecond
	// maxEndless bounds the memory for logging each key without a TTL only once.
	maxEndless = 1024
)

var errForgotten = fmt.Errorf("%w: %w: Redis was out of reach for longer than it remembers a request",
	errs.ErrUnavailable, errs.ErrUnknownOutcome)

// step is one request of a line.
type step struct {
	began   time.Time
	moves   []store.Move
	left    []*ticket
	asked   []*ticket // the checks, and then the joins and tries
	checks  int
	stirred bool // a stranger did something while it was in flight
	briefed bool // the line was told meanwhile that it is at the head
}

func (s *step) move(verb store.Verb, tk *ticket) {
	s.moves = append(s.moves, store.Move{Verb: verb, Owner: tk.claim.Owner, TTL: tk.ttl, Weight: tk.claim.Weight, Terms: tk.detail})
}

// plan gathers what the line has to say.
func (l *line) plan() *step {
	s := &step{began: time.Now()}
	if l.object.Spends && !l.doubtedAt.IsZero() && s.began.Sub(l.doubtedAt) > script.Window-2*script.Patience {
		// Asking again could take a second share.
		l.fail(func(*party) bool { return true }, errForgotten)
		l.doubtedAt = time.Time{}
	}
	n := min(len(l.drops), maxMoves)
	s.left, l.drops = l.drops[:n:n], l.drops[n:]
	for _, tk := range s.left {
		if tk.doubtful {
			s.move(store.Bury, tk)
		} else {
			s.move(store.Leave, tk)
		}
	}
	var joins []*ticket
	if !l.beatAt.After(s.began) {
		l.beatAt = time.Time{}
		for e := l.waiting.Front(); e != nil && len(s.asked)+len(joins) < l.depth; e = e.Next() {
			if tk := ticketAt(e); tk.state == parked {
				joins = append(joins, tk)
			} else {
				s.move(store.Check, tk)
				s.asked = append(s.asked, tk)
			}
		}
		s.checks = len(s.asked)
	}
	n = min(len(l.fresh), maxMoves)
	joins, l.fresh = append(joins, l.fresh[:n]...), l.fresh[n:]
	for _, tk := range joins {
		if tk.state == done {
			continue
		}
		if tk.since.IsZero() || tk.state == parked && !tk.doubtful {
			tk.since = s.began
		}
		if tk.sent = true; tk.party.trying {
			s.move(store.Try, tk)
		} else {
			s.move(store.Join, tk)
		}
		s.asked = append(s.asked, tk)
	}
	l.urgent = len(l.fresh) > 0 || len(l.drops) > 0
	return s
}

func (l *line) send(s *step) {
	t := l.table
	defer t.steps.Leave()
	ctx := t.steps.Context()
	var out store.Outcome
	mode, err := t.Runner.Mode(ctx, l.object.Key)
	channel := t.inboxName(mode, l.object.Key)
	if err == nil && len(s.moves) > 0 {
		out, err = l.object.Step(ctx, mode, channel, s.moves)
	}

	t.mu.Lock()
	if out.Doubtful {
		l.doubt(s)
	}
	news := false
	if err != nil {
		l.failed(s, out.Doubtful, err)
	} else {
		news = l.absorb(s, out, mode, channel)
	}
	l.flight = nil
	l.advance()
	t.mu.Unlock()
	if news {
		t.Log.Warn("rcoord: waiting behind a key that has no TTL; it stays until it is deleted", "key", l.object.Key)
	}
}

// doubt notes that a copy of the step may still arrive.
func (l *line) doubt(s *step) {
	for _, tk := range s.asked[s.checks:] {
		// A grant can come by message, and its hold end, while the join is still being retried.
		if tk.doubtful = true; tk.vacated && tk.claim.Leased {
			l.drop(tk)
		}
	}
	if l.doubtedAt.IsZero() {
		l.doubtedAt = s.began
	}
}

// failed deals with a step that got no answer.
func (l *line) failed(s *step, doubtful bool, err error) {
	passing := errors.Is(err, errs.ErrUnavailable)
	if passing {
		hopeless := func(tk *ticket) bool { return time.Since(tk.dropped) > script.Window || l.table.closed }
		l.drops = slices.DeleteFunc(append(s.left, l.drops...), hopeless)
	}
	var again []*ticket
	for _, tk := range s.asked[s.checks:] {
		if tk.state == done {
			continue
		}
		tk.sent = tk.doubtful
		// A slot on the move is no outage: Redis has answered, and the answer is "wait".
		if p := tk.party; script.Migrating(err) && !p.trying && len(p.impatient) == 0 {
			p.waiting = true
		} else if !p.waiting && doubtful && l.object.Spends {
			p.fail(errs.Both(err, errs.ErrUnknownOutcome))
		} else if !p.waiting {
			p.fail(err)
		}
		if tk.state == unsent {
			again = append(again, tk)
		}
	}
	if !passing {
		l.fail(func(*party) bool { return true }, err)
		again = nil
	}
	l.fresh = append(again, l.fresh...)
	l.outage, l.pause = err, min(2*l.pause+10*time.Millisecond, maxPause)
	l.beatAt = time.Now().Add(l.pause)
}

// absorb takes in a step's answers. It reports whether a key without a TTL is news.
func (l *line) absorb(s *step, out store.Outcome, mode script.Mode, channel string) bool {
	l.outage, l.pause, l.doubtedAt = nil, 0, time.Time{}
	refused := slices.ContainsFunc(out.Answers, func(a store.Answer) bool { return a.Status == store.Queued || a.Status == store.Busy })
	if refused {
		l.endless = out.Endless
	}
	if s.checks > 0 {
		l.checked(s, out)
	}
	for i, answer := range out.Answers {
		if tk := s.asked[i]; tk.state != done {
			l.answer(tk, answer, out, i < s.checks)
		}
	}
	if len(l.drops) > 0 || len(l.fresh) > 0 {
		l.urgent = true
	}
	if front := l.waiting.Front(); front != nil {
		if ticketAt(front).state == queued {
			l.table.inbox(mode, channel).attach(l, out.Sent)
		}
		if refused {
			l.follow(s, out, mode)
		}
		l.schedule(s.began.Add(l.interval))
	}
	t := l.table
	if !refused || !out.Endless || t.endless[l.object.Key] {
		return false
	}
	if len(t.endless) == maxEndless {
		clear(t.endless)
	}
	t.endless[l.object.Key] = true
	return true
}

// checked draws what follows for the tickets that a heartbeat did not name.
func (l *line) checked(s *step, out store.Outcome) {
	if out.Answers[s.checks-1].Status != store.Queued {
		// More may have been granted or dropped.
		l.depth = min(2*l.depth, maxMoves)
		l.schedule(s.began)
		return
	}
	l.depth = 1
	last := s.asked[s.checks-1]
	for e := l.waiting.Back(); e != nil && ticketAt(e).number > last.number; e = e.Prev() {
		tk := ticketAt(e)
		tk.since, tk.clock = out.Sent, out.Clock
	}
}

func (l *line) answer(tk *ticket, answer store.Answer, out store.Outcome, checked bool) {
	p := tk.party
	switch answer.Status {
	case store.Granted:
		// The TTL is what was left when the step ran.
		tk.since = out.Sent
		if tk.state == parked {
			l.schedule(out.Sent) // The next parked ticket has yet to hear that it must wait on.
		}
		p.grant(tk, answer.TTL, checked || tk.doubtful)
	case store.Queued, store.Busy:
		tk.since, tk.clock, tk.state = out.Sent, out.Clock, queued
		if answer.Status == store.Busy {
			tk.state, tk.sent = parked, tk.doubtful
		}
		if p.trying {
			p.fail(l.whyBusy())
			return
		}
		if tk.place == nil {
			tk.place = l.waiting.PushBack(tk)
		}
		p.answered()
	case store.Gone, store.Rejected:
		l.finish(tk)
		if tk.doubtful {
			l.drop(tk)
		}
		if answer.Status == store.Gone {
			p.review()
		} else {
			p.fail(answer.Err)
		}
	}
}

// follow arranges to hear of the next change to what the line is waiting for.
func (l *line) follow(s *step, out store.Outcome, mode script.Mode) {
	now := time.Now()
	if out.Wake >= 0 && out.Wake < l.interval {
		l.schedule(now.Add(out.Wake + time.Millisecond))
	}
	if !out.Stranger {
		l.unwatch()
		return
	}
	if l.watch == nil {
		l.startWatch(mode)
	}
	l.watch.wanted = out.Watch || s.briefed
	switch {
	case !l.watch.wanted:
	case s.stirred:
		l.schedule(now)
	case !l.watch.up:
		l.schedule(now.Add(poll))
	}
}
