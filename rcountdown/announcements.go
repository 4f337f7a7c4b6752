package rcountdown

import (
	"context"
	"sync"

	"github.com/rcoord/rcoord/internal/listen"
)

// maxAnnouncements bounds how many are kept while the waiter reads the round.
const maxAnnouncements = 64

// announcements is what a waiter has heard on Redisson's channel since it last saw its round running.
type announcements struct {
	mu        sync.Mutex
	payloads  []string
	interrupt context.CancelFunc // cancels the latest ctx from interruptAtNext
}

// receive takes in an event from the hub.
func (a *announcements) receive(ev listen.Event) {
	if ev.Signal != listen.Message {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.payloads) < maxAnnouncements {
		a.payloads = append(a.payloads, ev.Payload)
	}
	if a.interrupt != nil {
		a.interrupt()
	}
}

// interruptAtNext returns a ctx that ends with the next announcement, and how many there are so far.
func (a *announcements) interruptAtNext(ctx context.Context) (context.Context, int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	ctx, a.interrupt = context.WithCancel(ctx)
	return ctx, len(a.payloads)
}

// stopInterrupting frees the latest ctx from interruptAtNext.
func (a *announcements) stopInterrupting() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.interrupt()
}

// drop forgets the first n announcements.
func (a *announcements) drop(n int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.payloads = a.payloads[n:]
}

func (a *announcements) first() (payload string, ok bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.payloads) == 0 {
		return "", false
	}
	return a.payloads[0], true
}
