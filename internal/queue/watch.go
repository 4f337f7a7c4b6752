package queue

import (
	"github.com/rcoord/rcoord/internal/hub"
	"github.com/rcoord/rcoord/internal/script"
)

// watch is a line's ear on a holder that sends no grant.
type watch struct {
	listener *hub.Listener
	up       bool
	// wanted means that this client is at the head. The others have no need to hurry.
	wanted bool
}

func (l *line) startWatch(mode script.Mode) {
	w := &watch{}
	l.watch = w
	target := l.object.Strangers(mode)
	if target.Kind == hub.EagerKey && !l.table.Hub.Tracks() {
		return
	}
	w.listener = l.table.Hub.Listen(target, func(ev hub.Event) {
		l.table.mu.Lock()
		defer l.table.mu.Unlock()
		if l.watch != w {
			return
		}
		if ev.Signal != hub.Message {
			// Without the right to Redisson's channel there is nothing to poll for: only Java
			// would have published there and not to the inbox.
			w.up = ev.Signal == hub.Up || ev.Signal == hub.Refused && target.Kind != hub.EagerKey
		}
		stillThere := target.Kind == hub.EagerKey && ev.Signal == hub.Up && ev.Payload == "1"
		if !stillThere {
			l.stir()
		}
	})
}

// stir has a watching line look again, if it is the one to.
func (l *line) stir() {
	if l.flight != nil {
		l.flight.stirred = true
	} else if l.watch.wanted {
		l.wake(0)
	}
}

func (l *line) unwatch() {
	if l.watch != nil {
		l.watch.listener.Close()
		l.watch = nil
	}
}
