package queue

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/hub"
	"github.com/rcoord/rcoord/internal/lease"
	"github.com/rcoord/rcoord/internal/script"
	"github.com/rcoord/rcoord/internal/store"
	"github.com/rcoord/rcoord/internal/task"
)

// Forever is the wait that only ctx ends.
const Forever time.Duration = -1

// Sharing is how the waiters of one client relate.
type Sharing uint8

// The ways of sharing.
const (
	Alone    Sharing = iota // each has a ticket
	InOrder                 // one ticket at a time, for whoever is first
	InTurns                 // the same, and they pass the hold on among themselves
	Together                // one ticket, whose answer is for all
)

// Terms is what a waiter asks for. Only waiters with equal terms share a ticket.
type Terms struct {
	Sharing Sharing
	TTL     time.Duration
	Renewed bool
	MinHold time.Duration
	Weight  int64
	Detail  int64 // a semaphore's limit, or a latch's round
}

// Config is what a Table works with.
type Config struct {
	Runner *script.Runner
	Hub    *hub.Hub
	Keeper *lease.Keeper
	Log    *slog.Logger
	ID     string // the client's
	Label  string
	Prefix string // of keys and channels
}

// Table is all of a client's waiting. One mutex guards it, and is never held during I/O.
type Table struct {
	Config
	calls *task.Group // of Acquire
	steps *task.Group

	mu      sync.Mutex
	closed  bool
	drained chan struct{} // set by Close, and closed when no line has anything left to send
	number  uint64
	lines   map[store.Object]*line
	tickets map[uint64]*ticket // those that are not done
	inboxes map[string]*inbox
	endless map[string]bool // the keys without a TTL that have been logged
}

// NewTable returns an empty Table.
func NewTable(c Config) *Table {
	return &Table{
		Config: c, calls: task.NewGroup(), steps: task.NewGroup(),
		lines: map[store.Object]*line{}, tickets: map[uint64]*ticket{}, inboxes: map[string]*inbox{}, endless: map[string]bool{},
	}
}

// Acquire waits for a grant. wait counts from began and never cuts the first try short.
// For a kind without leases the Tenure is nil.
func (t *Table) Acquire(ctx context.Context, o store.Object, terms Terms, wait time.Duration, began time.Time) (*Tenure, error) {
	if !t.calls.Enter() {
		return nil, errs.ErrClosed
	}
	defer t.calls.Leave()
	for again := false; ; again = true {
		w, err := t.await(ctx, o, terms, wait, began, again)
		if err != nil {
			return nil, err
		}
		if w.passed != nil {
			return w.passed, nil
		}
		tenure, err := t.takeUp(ctx, w.ticket, terms, w.validity, w.handed)
		if err == nil {
			return tenure, nil
		}
		t.abandon(w.ticket)
		// A grant that lapsed, or an outage that came just now, only means waiting on.
		lapsed := errors.Is(err, errs.ErrLost)
		switch {
		case o.Spends && !lapsed && !script.Shortfall(err):
			// No lease would bring it back, and the leave may not get through either.
			return nil, errs.Both(err, errs.ErrUnknownOutcome)
		case ctx.Err() != nil:
			return nil, errs.Unanswered(ctx)
		case !lapsed && (!w.waited || script.Shortfall(err) || !errors.Is(err, errs.ErrUnavailable)):
			return nil, err
		case wait == Forever || time.Since(began) < wait:
		case lapsed:
			return nil, fmt.Errorf("%w: the grant had lapsed when it arrived", errs.ErrUnavailable)
		default:
			return nil, err
		}
	}
}

// await stands in line until the waiter is served or gives up.
func (t *Table) await(ctx context.Context, o store.Object, terms Terms, wait time.Duration, began time.Time, again bool) (*waiter, error) {
	if err := errs.Ended(ctx); err != nil {
		return nil, err
	}
	w := &waiter{ready: make(chan struct{})}
	t.mu.Lock()
	if t.closed {
		t.mu.Unlock()
		return nil, errs.ErrClosed
	}
	// A request cannot be interrupted, so it is sent by another goroutine, which costs as much as a
	// round trip on loopback. A first try that nothing can cut short is spared that.
	direct := ctx.Done() == nil && !again && t.lines[o] == nil
	l := t.line(o)
	l.enter(w, terms, wait == 0, again)
	s := l.next()
	t.mu.Unlock()
	if s != nil && direct {
		l.send(s)
	} else if s != nil {
		go l.send(s)
	}

	var timeUp <-chan time.Time
	if wait > 0 {
		timer := time.NewTimer(wait - time.Since(began))
		defer timer.Stop()
		timeUp = timer.C
	}
	for {
		select {
		case <-w.ready:
			return w, w.err
		case <-timeUp:
		case <-ctx.Done():
		}
		ended := errs.Ended(ctx)
		unanswered := errs.Unanswered(ctx)
		t.mu.Lock()
		switch p := w.party; {
		case p == nil: // Served meanwhile.
		case p.waiting:
			p.dismiss(w, errs.Both(l.whyNot(), ended))
		case ended != nil:
			p.dismiss(w, l.maybeSpent(unanswered))
		default:
			p.impatient = append(p.impatient, w)
		}
		l.advance()
		t.mu.Unlock()
	}
}

// takeUp turns a grant into a Tenure, asking Redis first where the grant alone is not enough.
func (t *Table) takeUp(ctx context.Context, tk *ticket, terms Terms, v store.Validity, handed bool) (*Tenure, error) {
	claim := &tk.claim
	if !claim.Leased {
		if claim.Spends && t.Runner.Acked() {
			_, err := claim.Confirm(ctx, script.Window)
			return nil, err
		}
		return nil, nil
	}
	stale := time.Until(lease.Deadline(v)) < min(v.TTL, terms.TTL)/3
	if stale || t.Runner.Acked() || handed && (!terms.Renewed || terms.MinHold > 0) {
		var err error
		if v, err = claim.Confirm(ctx, tk.ttl); err != nil {
			return nil, err
		}
	}
	l, err := t.Keeper.Start(claim, terms.TTL, terms.Renewed, v)
	if err != nil {
		return nil, err
	}
	tenure := &Tenure{Lease: l, table: t, ticket: tk}
	if terms.MinHold > 0 {
		tenure.keepUntil = time.Now().Add(terms.MinHold)
	}
	return tenure, nil
}

// abandon has a granted ticket given back in the background.
func (t *Table) abandon(tk *ticket) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.vacate(tk, true)
}

// vacate notes that a granted ticket's hold is over, and has it left if asked to or in doubt.
func (t *Table) vacate(tk *ticket, leave bool) {
	tk.vacated = true
	tk.endTurn()
	if leave || tk.doubtful && !tk.claim.Spends {
		l := t.line(tk.claim.Object)
		l.drop(tk)
		l.advance()
	}
	// Nobody hands the name to a parked ticket, and without tracking nothing says that it is free.
	if l := t.lines[tk.claim.Object]; l != nil && l.watch != nil && !l.watch.up {
		l.stir()
	}
}

// Close fails the waiters with ErrClosed, and gives Redis a moment to hear that they have left.
func (t *Table) Close() {
	t.mu.Lock()
	t.closed = true
	for _, l := range t.lines {
		l.fail(func(*party) bool { return true }, l.maybeSpent(errs.ErrClosed))
		l.advance()
	}
	t.mu.Unlock()
	t.calls.Stop()

	drained := make(chan struct{})
	t.mu.Lock()
	t.drained = drained
	t.checkDrained()
	t.mu.Unlock()
	select {
	case <-drained:
	case <-time.After(script.Attempt):
	}
	t.steps.Stop()

	t.mu.Lock()
	defer t.mu.Unlock()
	for _, l := range t.lines {
		l.retire()
	}
	for _, in := range t.inboxes {
		in.close()
	}
}

func (t *Table) checkDrained() {
	if t.drained != nil && len(t.lines) == 0 {
		close(t.drained)
		t.drained = nil
	}
}
