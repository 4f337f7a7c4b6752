package client

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/listen"
	"github.com/rcoord/rcoord/internal/store"
)

// ErrRefused is matched by the error of a subscription that the server does not allow.
var ErrRefused = errors.New("redis refused the subscription")

// Subscribe listens to a target, and waits for up to patience for the server to confirm that.
// notify gets the events that follow the confirmation, and must not block.
//
// The caller must close the listener after an error too. Until then it goes on trying to subscribe.
func (c *Client) Subscribe(ctx context.Context, h *listen.Hub, target store.Target, patience time.Duration, notify func(listen.Event)) (*listen.Listener, error) {
	if err := errs.Ended(ctx); err != nil {
		return nil, err
	}
	var lastOutage atomic.Pointer[error]
	answer := make(chan error, 1)
	answered := false // Only the callback uses this, and the hub does not call it concurrently.
	listener := h.Listen(target, func(ev listen.Event) {
		switch {
		case answered:
			notify(ev)
		case ev.Signal == listen.Down:
			lastOutage.Store(&ev.Err)
		case ev.Signal != listen.Message:
			answered = true
			answer <- ev.Err
		}
	})
	select {
	case refusal := <-answer:
		if refusal != nil {
			return listener, errs.Both(ErrRefused, refusal)
		}
		return listener, nil
	case <-time.After(patience):
		if last := lastOutage.Load(); last != nil {
			return listener, fmt.Errorf("%w: %s", errs.ErrUnavailable, (*last).Error())
		}
		return listener, fmt.Errorf("%w: no answer in time", errs.ErrUnavailable)
	case <-ctx.Done():
		return listener, errs.Unanswered(ctx)
	case <-c.Life().Done():
		return listener, errs.ErrClosed
	}
}
