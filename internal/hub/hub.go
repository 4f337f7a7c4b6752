package hub

import (
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/redis/rueidis"

	"github.com/rcoord/rcoord/internal/task"
)

// Kind is what a Target's name stands for.
type Kind uint8

// The kinds of target.
const (
	Channel Kind = iota
	Pattern
	Shard
	// Key tracks a key. Up carries the answer to the target's Probe, and is repeated whenever
	// that changes. A key that changes all the time is probed at a bounded rate.
	Key
	// EagerKey also gives a Message the moment the key is touched, and an Up for every probe.
	EagerKey
)

// Probe is a read of one key: Command, the key, and Argument unless that is empty.
type Probe struct{ Command, Argument string }

// Target is something to listen to.
type Target struct {
	Kind  Kind
	Name  string
	Probe *Probe // for the key kinds; compared by identity
}

func (t Target) isKey() bool { return t.Kind >= Key }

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
	log        *slog.Logger
	beacon     string // a channel of our own, by which a Sentinel's primary can see our link
	tasks      *task.Group
	noTracking atomic.Bool

	mu      sync.Mutex       // guards the links' state too
	links   map[string]*link // by primary; "" outside a Cluster, and there for slots without one
	cluster *router
}

// New returns a Hub. beacon is a channel name that no one else uses.
func New(rdb rueidis.Client, beacon string, log *slog.Logger) *Hub {
	h := &Hub{rdb: rdb, log: log, beacon: beacon, tasks: task.NewGroup(), links: map[string]*link{}}
	if rdb.Mode() == rueidis.ClientModeCluster {
		h.cluster = &router{hub: h, wake: make(chan struct{}, 1)}
	}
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
func (h *Hub) Listen(target Target, notify func(Event)) *Listener {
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

func (h *Hub) linkFor(target Target) *link {
	var addr string
	if h.cluster != nil {
		addr = h.cluster.route(target)
	}
	k := h.links[addr]
	if k == nil {
		k = newLink(h, addr)
		h.links[addr] = k
		if h.cluster == nil || addr != "" {
			h.tasks.Go(k.run)
		}
	}
	return k
}
