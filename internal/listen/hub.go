package listen

import (
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/redis/rueidis"

	"github.com/rcoord/rcoord/internal/store"
	"github.com/rcoord/rcoord/internal/task"
	"github.com/rcoord/rcoord/internal/topology"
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
	// Refused means that the server will not allow it; Err says why.
	Refused
	// Message is a published message, or for an EagerKey a touch.
	Message
)

// Event is what a listener hears.
type Event struct {
	Signal  Signal
	Channel string
	Payload string
	Err     error
}

var errNoTracking = errors.New("client-side caching is off")

// Hub is a client's set of subscriptions. It connects when it is first listened to.
type Hub struct {
	rdb        rueidis.Client
	slots      *topology.SlotMap
	log        *slog.Logger
	beacon     string // a channel of our own, by which a Sentinel's primary can see our link
	tasks      *task.Group
	noTracking atomic.Bool

	mu    sync.Mutex       // guards the links' state too
	links map[string]*link // by primary; "" outside a Cluster, and there for slots without one
}

// New returns a Hub. beacon is a channel name that no one else uses.
func New(rdb rueidis.Client, slots *topology.SlotMap, beacon string, log *slog.Logger) *Hub {
	h := &Hub{rdb: rdb, slots: slots, log: log, beacon: beacon, tasks: task.NewGroup(), links: map[string]*link{}}
	slots.Watch(h.reroute, h.listening)
	return h
}

// Tracks reports false once the hub has found that it cannot track keys.
func (h *Hub) Tracks() bool { return !h.noTracking.Load() }

// Close closes the connections and waits for the goroutines. Listeners are not told.
func (h *Hub) Close() { h.tasks.Stop() }

// Listener is one party's interest in a target.
type Listener struct {
	hub    *Hub
	notify func(Event)
	entry  atomic.Pointer[entry] // nil once closed

	mu   sync.Mutex // keeps events in order when the listener moves between links
	down bool
}

// Listen starts listening, without I/O. notify is called later, one event at a time, and
// perhaps once more after the listener is closed. It runs on a connection's reader and so
// must not block.
func (h *Hub) Listen(target store.Target, notify func(Event)) *Listener {
	l := &Listener{hub: h, notify: notify}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.linkFor(target).add(target, l)
	return l
}

// Close stops listening. It does not block, and does nothing on a nil Listener.
func (l *Listener) Close() {
	if l == nil {
		return
	}
	l.hub.mu.Lock()
	defer l.hub.mu.Unlock()
	if e := l.entry.Swap(nil); e != nil {
		e.remove(l)
	}
}

// tell delivers an event, unless the listener has left the entry since.
func (e *entry) tell(listeners []*Listener, ev Event) {
	for _, l := range listeners {
		l.mu.Lock()
		if l.entry.Load() == e && (ev.Signal != Down || !l.down) {
			if ev.Signal != Message {
				l.down = ev.Signal == Down
			}
			l.notify(ev)
		}
		l.mu.Unlock()
	}
}

// linkFor returns the link to the primary of the target's slot. Classic channels would work on any
// node, but only there do PUBLISH and PUBSUB NUMSUB count their subscribers.
func (h *Hub) linkFor(target store.Target) *link {
	addr := h.slots.Primary(target.Name)
	k := h.links[addr]
	if k == nil {
		k = newLink(h, addr)
		h.links[addr] = k
		if addr != "" || h.rdb.Mode() != rueidis.ClientModeCluster {
			h.tasks.Go(k.run)
		}
	}
	return k
}

func (h *Hub) listening() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, k := range h.links {
		if len(k.entries) > 0 {
			return true
		}
	}
	return false
}

// reroute moves the listeners whose slot has a new primary, and closes the links of servers
// that are primaries no longer.
func (h *Hub) reroute() {
	h.mu.Lock()
	defer h.mu.Unlock()
	var moving []*entry
	for addr, k := range h.links {
		for name, entries := range k.entries {
			if h.slots.Primary(name) != addr {
				moving = append(moving, entries...)
			}
		}
	}
	for _, e := range moving {
		for _, l := range e.all() {
			e.remove(l)
			h.linkFor(e.Target).add(e.Target, l).missed = true
		}
	}
	for addr, k := range h.links {
		if !h.slots.IsPrimary(addr) && (addr != "" || len(k.entries) == 0) {
			k.stop()
			delete(h.links, addr)
		}
	}
}
