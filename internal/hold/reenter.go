package hold

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/queue"
)

var (
	// errReleased makes the caller a contender like any other.
	errReleased = errors.New("the hold that ctx carries has been released")
	errSibling  = fmt.Errorf("%w: another call is inside the hold that ctx carries", errs.ErrNotAcquired)
)

// child is a call that waits to re-enter a hold.
type child struct {
	reading  bool
	admitted bool
	ready    chan struct{}
}

// reenter makes a child of h, once h has room for it.
func (h *Hold) reenter(ctx context.Context, s *Spec, began time.Time) (*Hold, error) {
	f, reading := h.family, s.Terms.Weight > 0
	if err := refusal(h.Err()); err != nil {
		return nil, err
	}
	if h.reading && !reading {
		return nil, errs.Invalid("a write inside a read would wait for itself; release the read first")
	}
	if err := errs.Ended(ctx); err != nil {
		return nil, err
	}
	var err error
	f.mu.Lock()
	admitted := h.admit(reading)
	if !admitted && h.err == nil {
		admitted, err = h.await(ctx, reading, s.Wait, began)
	}
	f.mu.Unlock()
	// Made without the mutex, because it may call ctx.Err.
	inner := newHold(ctx, f, h, reading)
	f.mu.Lock()
	defer f.mu.Unlock()
	if admitted && h.err == nil {
		f.live = append(f.live, inner)
		f.tenure.SetCount(len(f.live))
		return inner, nil
	}
	if inner.cancel(nil); admitted {
		inner.released = true
		inner.prune()
	}
	if h.err != nil {
		return nil, refusal(h.err)
	}
	return nil, err
}

// refusal turns a hold's error into that of re-entering it.
func refusal(err error) error {
	if errors.Is(err, errs.ErrNotHeld) {
		return errReleased
	}
	return err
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

// await waits for a place. It is called, and returns, with the family's mutex held.
func (h *Hold) await(ctx context.Context, reading bool, wait time.Duration, began time.Time) (admitted bool, err error) {
	w := &child{reading: reading, ready: make(chan struct{})}
	h.waiters = append(h.waiters, w)
	h.family.mu.Unlock()
	var timeUp <-chan time.Time
	if wait != queue.Forever {
		timeUp = time.After(wait - time.Since(began))
	}
	select {
	case <-w.ready:
	case <-timeUp:
	case <-ctx.Done():
	}
	err = errs.Both(errSibling, errs.Ended(ctx))
	h.family.mu.Lock()
	if !w.admitted {
		h.waiters = slices.DeleteFunc(h.waiters, func(other *child) bool { return other == w })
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
		for len(parent.waiters) > 0 && parent.admit(parent.waiters[0].reading) {
			w := parent.waiters[0]
			parent.waiters, w.admitted = parent.waiters[1:], true
			close(w.ready)
		}
	}
}
