package hold

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rcoord/rcoord/internal/errs"
)

var (
	// ErrReleased is the refusal that makes the caller a contender like any other.
	ErrReleased = errors.New("the hold that ctx carries has been released")
	errSibling  = fmt.Errorf("%w: another call is inside the hold that ctx carries", errs.ErrNotAcquired)
)

// child is a call that waits to re-enter a hold.
type child struct {
	reading  bool
	inRun    bool // the caller is a ronce function
	admitted bool
	ready    chan struct{}
}

// Reenter makes a child of h, once h has room for it. It waits for up to wait from began, unless
// wait is negative.
func (h *Hold) Reenter(ctx context.Context, reading bool, wait time.Duration, began time.Time) (*Hold, error) {
	t := h.tree
	run := Detached(ctx)
	inRun := run != nil
	t.check()
	t.mu.Lock()
	err := h.refusal(inRun)
	t.mu.Unlock()
	if err != nil {
		return nil, err
	}
	if h.reading && !reading {
		return nil, errs.Invalid("a write inside a read would wait for itself; release the read first")
	}
	if err := errs.Ended(ctx); err != nil {
		return nil, err
	}
	t.mu.Lock()
	// A hold that has been released since may have given up its own place, which prune would do again.
	open := h.refusal(inRun) == nil
	admitted := open && h.admit(reading)
	waited := open && !admitted
	if waited {
		admitted, err = h.await(ctx, &child{reading: reading, inRun: inRun}, wait, began)
	}
	t.mu.Unlock()
	// Made without the mutex, because it may call ctx.Err.
	inner := &Hold{waited: waited, run: run}
	inner.init(ctx, t, h, reading)
	t.mu.Lock()
	defer t.mu.Unlock()
	refused := h.refusal(inRun)
	if admitted && refused == nil {
		t.live = append(t.live, inner)
		t.grant.SetCount(len(t.live))
		if t.stop != nil {
			inner.endAfterRun(t.stop)
		}
		return inner, nil
	}
	if inner.cancel(nil); admitted {
		inner.released = true
		inner.prune()
	}
	if refused != nil {
		return nil, refused
	}
	return nil, err
}

// Waited reports whether another goroutine was in the way when h re-entered.
func (h *Hold) Waited() bool { return h.waited }

// refusal returns why h cannot be re-entered, or nil. A ronce function can still re-enter a hold
// whose holder has only been asked to stop. The tree's mutex is held.
func (h *Hold) refusal(inRun bool) error {
	switch {
	case errors.Is(h.err, errs.ErrNotHeld):
		return ErrReleased
	case inRun && !h.released:
		return h.tree.err
	}
	return h.err
}

// dismissWaiters wakes the calls that wait to re-enter h, and no longer can.
func (h *Hold) dismissWaiters() {
	var spared []*child
	for _, w := range h.waiters {
		if h.refusal(w.inRun) == nil {
			spared = append(spared, w)
		} else {
			close(w.ready)
		}
	}
	h.waiters = spared
}

// admit takes the place for a child if there is one.
func (h *Hold) admit(reading bool) bool {
	switch {
	case h.writer || !reading && h.readers > 0:
		return false
	case reading:
		h.readers++
	default:
		h.writer = true
	}
	return true
}

// await waits for a place. It is called, and returns, with the tree's mutex held.
func (h *Hold) await(ctx context.Context, w *child, wait time.Duration, began time.Time) (admitted bool, err error) {
	w.ready = make(chan struct{})
	h.waiters = append(h.waiters, w)
	h.tree.mu.Unlock()
	var timeUp <-chan time.Time
	if wait >= 0 {
		timeUp = time.After(wait - time.Since(began))
	}
	select {
	case <-w.ready:
	case <-timeUp:
	case <-ctx.Done():
	}
	err = errs.Both(errSibling, errs.Ended(ctx))
	h.tree.mu.Lock()
	if !w.admitted {
		h.waiters = slices.DeleteFunc(h.waiters, func(other *child) bool { return other == w })
		h.admitWaiters()
	}
	return w.admitted, err
}

// prune gives up the places of a released hold and its ancestors, as far as their subtrees
// are now empty, and admits those who wait for them.
func (h *Hold) prune() {
	for ; h.parent != nil && h.released && !h.writer && h.readers == 0; h = h.parent {
		parent := h.parent
		if h.reading {
			parent.readers--
		} else {
			parent.writer = false
		}
		parent.admitWaiters()
	}
}

func (h *Hold) admitWaiters() {
	for len(h.waiters) > 0 && h.admit(h.waiters[0].reading) {
		w := h.waiters[0]
		h.waiters, w.admitted = h.waiters[1:], true
		close(w.ready)
	}
}
