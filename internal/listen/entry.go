package listen

import (
	"maps"
	"slices"
	"time"

	"github.com/rcoord/rcoord/internal/store"
	"github.com/rcoord/rcoord/internal/task"
)

// deferDelay is how long work that can wait is deferred, so that it is sent together.
const deferDelay = 50 * time.Millisecond

// entry is one target of one subscriber. The hub's mutex guards it.
type entry struct {
	store.Target
	subscriber *subscriber
	listeners  map[*Listener]struct{}
	snapshot   []*Listener            // the listeners, for use outside the mutex; nil when outdated
	newcomers  map[*Listener]struct{} // the listeners that are owed an Up, and for which nothing has been sent
	lastAnswer string                 // to a probe
	subscribed bool                   // The server may have the subscription.
	owesDown   bool                   // The listeners may have missed something, and have not been told.
}

// findEntry returns the entry for a target, or nil.
func (s *subscriber) findEntry(target store.Target) *entry {
	for _, e := range s.entries[target.Name] {
		if e.Target == target {
			return e
		}
	}
	return nil
}

// entryFor returns the entry for a target, which may be new.
func (s *subscriber) entryFor(target store.Target) *entry {
	if e := s.findEntry(target); e != nil {
		return e
	}
	e := &entry{Target: target, subscriber: s, listeners: map[*Listener]struct{}{}, newcomers: map[*Listener]struct{}{}}
	s.entries[target.Name] = append(s.entries[target.Name], e)
	return e
}

func (e *entry) add(l *Listener) {
	e.listeners[l] = struct{}{}
	e.newcomers[l] = struct{}{}
	e.snapshot = nil
	l.entry.Store(e)
	e.refresh()
}

func (e *entry) remove(l *Listener) {
	delete(e.listeners, l)
	delete(e.newcomers, l)
	e.snapshot = nil
	if e.hasListeners() {
		return
	}
	if e.subscribed {
		e.flushLater() // The unsubscribe can wait, and the next listener often comes at once.
	} else {
		e.drop()
	}
}

// drop takes the entry from its subscriber. It also drops the entry's work, which would otherwise
// pile up while the subscriber has no connection.
func (e *entry) drop() {
	s := e.subscriber
	delete(s.urgent, e)
	delete(s.deferred, e)
	rest := slices.DeleteFunc(s.entries[e.Name], func(other *entry) bool { return other == e })
	if len(rest) == 0 {
		delete(s.entries, e.Name)
	} else {
		s.entries[e.Name] = rest
	}
}

func (e *entry) hasListeners() bool { return len(e.listeners) > 0 }

// allListeners returns a slice that stays valid after the mutex is released. It must not be changed.
func (e *entry) allListeners() []*Listener {
	if e.snapshot == nil {
		e.snapshot = slices.Collect(maps.Keys(e.listeners))
	}
	return e.snapshot
}

// tell delivers an event to those of the listeners that still belong to the entry. The hub's mutex
// must not be held.
func (e *entry) tell(listeners []*Listener, ev Event) {
	for _, l := range listeners {
		l.deliver(e, ev)
	}
}

// refresh has the subscriber subscribe or probe again.
func (e *entry) refresh() {
	if e.Kind == store.Key {
		e.flushLater() // This bounds the rate of probes for a key that changes all the time.
	} else {
		e.flushNow()
	}
}

// flushNow wakes the subscriber to send what the entry needs.
func (e *entry) flushNow() {
	s := e.subscriber
	s.urgent[e] = struct{}{}
	task.Signal(s.wake)
}

// flushLater has the subscriber send what the entry needs within deferDelay.
func (e *entry) flushLater() {
	s := e.subscriber
	if len(s.deferred) == 0 {
		s.deferTimer.Reset(deferDelay)
	}
	s.deferred[e] = struct{}{}
}
