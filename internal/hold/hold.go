package hold

import "context"

// Hold is one acquisition, or one re-entry.
type Hold struct {
	// These fields do not change after the hold has been returned to its caller.
	ctx        heldContext
	cancel     context.CancelCauseFunc
	callerCtx  context.Context // the ctx that the hold was taken with
	takenInRun context.Context // the ctx of the run that took the hold, or nil
	set        *Set
	parent     *Hold // the hold that this one re-entered, or nil
	reading    bool
	waited     bool

	// The Set's mutex guards the rest.
	released bool
	err      error             // why Done is closed
	done     chan struct{}     // made by the first call of Done
	onEnd    func(error)       // ends the hold's Bundle, if it has one
	runs     map[*run]struct{} // the runs that end when the hold is released

	// The places that children have taken, and the calls that wait for one.
	hasWriter bool
	readers   int
	waiters   []*waiter
}

func (h *Hold) init(ctx context.Context, set *Set, parent *Hold, reading bool) {
	h.callerCtx = ctx
	h.set = set
	h.parent = parent
	h.reading = reading
	h.ctx.hold = h
	h.ctx.outer = carriedBy(ctx)
	h.ctx.Context, h.cancel = context.WithCancelCause(ctx)
}

// Grant returns the grant of the hold's Set.
func (h *Hold) Grant() Grant { return h.set.grant }

// Outermost reports whether the hold is not a re-entry.
func (h *Hold) Outermost() bool { return h.parent == nil }

// Reading reports whether the hold is a read.
func (h *Hold) Reading() bool { return h.reading }

// Waited reports whether the hold is a re-entry that had to wait for another goroutine.
func (h *Hold) Waited() bool { return h.waited }

// Context returns the held ctx.
func (h *Hold) Context() context.Context { return &h.ctx }

// Done is closed when the hold is no longer live.
func (h *Hold) Done() <-chan struct{} {
	h.set.checkLease()
	h.set.mu.Lock()
	defer h.set.mu.Unlock()
	if h.done == nil {
		h.done = make(chan struct{})
		if h.err != nil {
			close(h.done)
		}
	}
	return h.done
}

// Err returns nil while Done is open, and then why it was closed.
func (h *Hold) Err() error {
	h.set.checkLease()
	return h.KnownErr()
}

// KnownErr is like Err, but it does not read the clock or call the grant.
func (h *Hold) KnownErr() error {
	h.set.mu.Lock()
	defer h.set.mu.Unlock()
	return h.err
}

// Released reports whether the holder has ended the hold.
func (h *Hold) Released() bool {
	h.set.mu.Lock()
	defer h.set.mu.Unlock()
	return h.released
}

// end tells everybody who watches the hold that it is no longer live. Only the first call has an
// effect. The Set's mutex is held.
func (h *Hold) end(err error) {
	if h.err != nil {
		return
	}
	h.err = err
	h.cancel(err)
	if h.done != nil {
		close(h.done)
	}
	if h.onEnd != nil {
		h.onEnd(err)
	}
	h.wakeRefusedWaiters()
}

// endAfterRun ends the hold after the run that took it has ended, or now if no run took it.
// The Set's mutex is held.
func (h *Hold) endAfterRun(err error) {
	if h.takenInRun == nil {
		h.end(err)
		return
	}
	context.AfterFunc(h.takenInRun, func() {
		h.set.mu.Lock()
		defer h.set.mu.Unlock()
		h.end(err)
	})
}
