package rlock

import (
	"context"
	"time"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/internal/handle"
)

// acquisition is the outcome of a call that acquires, for a Mutex or a Multi.
type acquisition struct {
	ctx     context.Context // the caller's
	name    string          // for errors
	holding handle.Holding
	err     error
}

func lock(ctx context.Context, s *handle.Spec) acquisition {
	h, err := s.Acquire(ctx, time.Now())
	return acquisition{ctx: ctx, name: s.Name, holding: h, err: err}
}

// newHold turns an acquisition into the results of Lock.
func newHold(a acquisition) (context.Context, *Hold, error) {
	if a.err != nil {
		return handle.OrBackground(a.ctx), nil, &rcoord.AcquireError{Name: a.name, Err: a.err}
	}
	h := &Hold{name: a.name, holding: a.holding}
	h.cleanup = handle.WarnIfForgotten(h, a.holding)
	return a.holding.Context(), h, nil
}

// do implements Do and TryDo. It does not call acquire if fn is nil.
func do(name string, fn func(context.Context) error, acquire func() acquisition) error {
	if fn == nil {
		return &rcoord.AcquireError{Name: name, Err: handle.ErrNoFunction}
	}
	a := acquire()
	if a.err != nil {
		return &rcoord.AcquireError{Name: a.name, Err: a.err}
	}
	h := Hold{name: a.name, holding: a.holding}
	return handle.DoAndRelease(a.holding.Context(), h.Unlock, fn)
}
