package listen

import (
	"github.com/redis/rueidis"

	"github.com/rcoord/rcoord/internal/store"
)

// This file has the hooks for what the server sends unasked. They run on the connection's reader.

func (s *subscriber) onMessage(m rueidis.PubSubMessage) {
	ev := Event{Signal: Message, Channel: m.Channel, Payload: m.Message}
	if m.Pattern != "" {
		s.broadcast(store.Target{Kind: store.Pattern, Name: m.Pattern}, ev)
		return
	}
	// rueidis does not say whether a message was sharded. A user that needs to know keeps the two
	// kinds on different hubs.
	s.broadcast(store.Target{Kind: store.Channel, Name: m.Channel}, ev)
	s.broadcast(store.Target{Kind: store.Shard, Name: m.Channel}, ev)
}

// broadcast tells every listener of a target.
func (s *subscriber) broadcast(target store.Target, ev Event) {
	s.hub.mu.Lock()
	e := s.findEntry(target)
	if e == nil {
		s.hub.mu.Unlock()
		return
	}
	listeners := e.allListeners()
	s.hub.mu.Unlock()
	e.tell(listeners, ev)
}

// onSubscription notices when the server ends a sharded subscription because its slot has moved.
func (s *subscriber) onSubscription(change rueidis.PubSubSubscription) {
	if change.Kind != "sunsubscribe" {
		return
	}
	s.hub.mu.Lock()
	defer s.hub.mu.Unlock()
	e := s.findEntry(store.Target{Kind: store.Shard, Name: change.Channel})
	if e == nil || !e.subscribed {
		return // The subscriber itself has asked to unsubscribe.
	}
	e.subscribed = false
	e.owesDown = true
	e.flushNow()
}

// onInvalidations has the keys probed again, since an invalidation ends a key's tracking. The
// listeners of an EagerKey hear of it at once, before the probe.
func (s *subscriber) onInvalidations(keys []rueidis.RedisMessage) {
	eager := map[*entry][]*Listener{}
	invalidate := func(entries []*entry) {
		for _, e := range entries {
			if e.IsKey() {
				e.refresh()
			}
			if e.Kind == store.EagerKey {
				eager[e] = e.allListeners()
			}
		}
	}

	s.hub.mu.Lock()
	if keys == nil {
		// The server has been flushed, so every key has changed.
		for _, entries := range s.entries {
			invalidate(entries)
		}
	}
	for _, key := range keys {
		name, _ := key.ToString()
		invalidate(s.entries[name])
	}
	s.hub.mu.Unlock()

	for e, listeners := range eager {
		e.tell(listeners, Event{Signal: Message})
	}
}
