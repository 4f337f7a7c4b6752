package listen

import (
	"sync"
	"sync/atomic"
)

// Signal is the type of an Event.
type Signal uint8

// The signals.
const (
	// Up means that whatever happens from now on will be heard. Whatever a new listener hears
	// after its first Up happened after its call of Listen.
	Up Signal = iota + 1
	// Down means that things may be missed until the next Up.
	Down
	// Refused means that the server does not allow the target. Err says why.
	Refused
	// Message is a published message, or for an EagerKey an invalidation of the key.
	Message
)

// Event is what a listener hears.
type Event struct {
	Signal  Signal
	Channel string
	Payload string
	Err     error
}

// Listener is one party's interest in a target.
type Listener struct {
	hub    *Hub
	notify func(Event)
	entry  atomic.Pointer[entry] // nil once the listener is closed

	mu     sync.Mutex // keeps events in order when the listener moves between subscribers
	isDown bool       // The last event other than a Message was Down.
}

// Close stops listening. It does not block, and does nothing on a nil Listener.
func (l *Listener) Close() {
	if l == nil {
		return
	}
	l.hub.mu.Lock()
	defer l.hub.mu.Unlock()
	e := l.entry.Swap(nil)
	if e != nil {
		e.remove(l)
	}
}

// deliver gives the listener an event of an entry, unless the listener has left that entry since.
// The hub's mutex must not be held, because notify may call the hub.
func (l *Listener) deliver(from *entry, ev Event) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.entry.Load() != from {
		return
	}
	if ev.Signal == Down && l.isDown {
		return
	}
	if ev.Signal != Message {
		l.isDown = ev.Signal == Down
	}
	l.notify(ev)
}
