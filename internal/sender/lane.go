package sender

import (
	"slices"
	"time"

	"github.com/redis/rueidis"

	"github.com/rcoord/rcoord/internal/store"
	"github.com/rcoord/rcoord/internal/timeheap"
	"github.com/rcoord/rcoord/internal/topology"
)

const (
	// A connection carries so many pipelines at once, of so many calls each. With fewer, a call
	// would wait for a round trip that is not its own.
	inFlight, batch = 16, 32
	// One WAIT serves a whole pipeline, and holds up those behind it.
	ackedInFlight, ackedBatch = 2, 256

	// silence is how long a connection may say nothing before another is tried.
	silence = time.Second
	// dialGrace is how long calls wait for a connection of the lane's own.
	dialGrace = 100 * time.Millisecond
	redial    = 250 * time.Millisecond
	// maxRetired bounds the silent connections that are kept in the hope of a reply.
	maxRetired = 2
)

// route names a lane. Its addr is empty outside a Cluster, and there for slots without a known primary.
type route struct {
	addr  string
	acked bool
}

// lane is the calls for one primary. The Sender's mutex guards it.
type lane struct {
	*Sender
	route
	urgent, normal timeheap.Heap[*Call]
	passenger      *Call // a paused inquiry, which the next pipeline takes along

	wire       *wire // where pipelines go
	shared     *wire
	retired    []*wire
	deposed    bool
	hadPrimary bool            // a connection has led to a primary, so a replica will not do
	loaded     []*store.Script // those that it has sent whole

	work    chan struct{} // wakes an idle goroutine
	idle    int
	waking  bool // a goroutine is on its way to the calls
	stopped bool

	failures int       // of whole pipelines, in a row
	silences int       // how often its patience has been doubled
	resumeAt time.Time // the end of the pause after a failure
	dialling bool
	dialAt   time.Time // the next dial's earliest
	graceEnd time.Time // zero until the first dial since the lane had a connection
}

// wire is a connection.
type wire struct {
	conn    *topology.Conn // nil for the shared ones
	primary string         // under Sentinel, where it leads
	flights []*pipeline
	heard   time.Time
	checked time.Time // when it last said what its server is
}

func newLane(s *Sender, r route) *lane {
	l := &lane{Sender: s, route: r, shared: &wire{}, work: make(chan struct{}, 1)}
	l.wire = l.shared
	return l
}

func (l *lane) waiting() int { return l.urgent.Len() + l.normal.Len() }

// board has the passenger go with the pipeline that is being loaded, unless it has left by itself.
func (l *lane) board() {
	c := l.passenger
	l.passenger = nil
	if c != nil && !c.over && c.attempts == 0 {
		l.urgent.Set(&c.place, c.began)
	}
}

// ready reports whether a pipeline can leave now.
func (l *lane) ready(now time.Time) bool {
	if l.waiting() == 0 || l.stopped || now.Before(l.resumeAt) {
		return false
	}
	if l.wire == l.shared && !l.onlyInquires() {
		if l.dial(now); l.dialling && now.Before(l.graceEnd) {
			return false
		}
	}
	return !l.full()
}

// onlyInquires reports whether all that waits is a census, which is not worth a pooled connection.
func (l *lane) onlyInquires() bool {
	if l.acked || l.normal.Len() > 0 {
		return false
	}
	for c := range l.urgent.All() {
		if c.watch == nil {
			return false
		}
	}
	return true
}

// canShare reports whether the lane's pipelines may go on the shared connections. A WAIT there holds
// up the application's commands: by default for a second at most, which is better than granting
// nothing while the pool is exhausted.
func (l *lane) canShare() bool { return !l.acked || l.config.Ack.IfPresent }

func (l *lane) full() bool {
	switch flights := len(l.wire.flights); {
	case !l.acked:
		return flights >= inFlight
	case l.wire != l.shared && l.config.Ack.Timeout > waitLimit:
		return flights > 0 // Behind so long a WAIT, a copy could run when Redis has forgotten its call.
	default:
		return flights >= ackedInFlight
	}
}

// patience returns how long a call can bear a silent connection.
func (l *lane) patience(c *Call, now time.Time) time.Duration {
	doublings := min(l.silences, 2)
	d := silence << doublings
	if l.acked {
		d += l.config.Ack.Timeout
	}
	if !c.Until.IsZero() {
		// A short lease cannot wait to learn whether it is the replica or the connection that is slow.
		d = min(d, max(c.Until.Sub(now)/3, sweepEvery)<<doublings)
	}
	return d
}

// hurry gives the pipelines that keep a renewal waiting no more patience than it has.
func (l *lane) hurry(c *Call, now time.Time) {
	if l.full() {
		patience := l.patience(c, now)
		for _, p := range l.wire.flights {
			p.patience = min(p.patience, patience)
		}
	}
}

// follow leaves a connection that does not lead to Sentinel's primary.
func (l *lane) follow(primary string) {
	if l.wire != l.shared && l.wire.primary != primary {
		l.replace(l.shared)
	}
}

// connecting reports whether the lane has no connection of its own, but may soon.
func (l *lane) connecting(now time.Time) bool {
	if l.wire != l.shared {
		return false
	}
	l.dial(now)
	unrouted := l.addr == "" && l.rdb.Mode() == rueidis.ClientModeCluster
	return (l.dialling || unrouted) && now.Before(l.graceEnd.Add(2*silence))
}

// wake has a goroutine take the waiting calls, if they can leave.
func (l *lane) wake(now time.Time) {
	if l.waking || !l.ready(now) {
		return
	}
	if l.waking = true; l.idle > 0 {
		l.idle--
		l.work <- struct{}{}
	} else {
		l.tasks.Go(l.run)
	}
}

func (l *lane) run() {
	p := &pipeline{lane: l}
	for woken := true; ; {
		if woken = !l.load(p, woken); !woken {
			p.send()
		} else if _, open := <-l.work; !open {
			return
		}
	}
}

// load fills p with the waiting calls, if they can leave. If not, a goroutine of the lane's is idle.
func (l *lane) load(p *pipeline, woken bool) bool {
	primary, canConnect := l.sentinelPrimary()
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	l.waking = l.waking && !woken
	l.follow(primary)
	loaded := l.ready(now)
	if loaded {
		p.starved = l.wire == l.shared && l.dialling && canConnect
		p.load(now)
	} else {
		l.idle++
	}
	l.wake(now)
	return loaded
}

// sentinelPrimary returns the address that rueidis takes for the primary. A dedicated connection
// does not follow a failover, and the old primary takes writes for some time. It reports false if
// rueidis also reads from a replica, and so does not tell which is which.
func (s *Sender) sentinelPrimary() (addr string, known bool) {
	if s.rdb.Mode() != rueidis.ClientModeSentinel {
		return "", true
	}
	nodes := s.rdb.Nodes()
	for addr = range nodes {
		if len(nodes) == 1 {
			return addr, true
		}
	}
	return "", false
}

func (l *lane) node() rueidis.Client { return topology.Node(l.rdb, l.addr) }

// dial looks for a connection, unless it is doing so.
func (l *lane) dial(began time.Time) {
	if l.dialling || began.Before(l.dialAt) {
		return
	}
	if l.graceEnd.IsZero() {
		l.graceEnd = began.Add(dialGrace)
	}
	l.dialling, l.dialAt = true, began.Add(silence)
	l.tasks.Go(func() {
		w := l.connect()
		l.mu.Lock()
		now := time.Now()
		l.dialling = false
		wanted := w != nil && !l.stopped && (l.wire == l.shared || l.silent(now) && l.wire.heard.Before(began))
		if w == nil {
			l.dialAt = now.Add(redial)
		} else if wanted {
			if l.wire != l.shared {
				l.silences++
			}
			l.replace(w)
			l.dialAt, l.graceEnd, l.hadPrimary = now, time.Time{}, l.hadPrimary || !w.conn.Replica
		}
		l.sweep(now)
		l.mu.Unlock()
		if w != nil && !wanted {
			w.conn.Release()
		}
	})
}

// connect returns a connection that answers, or nil.
func (l *lane) connect() *wire {
	primary, known := l.sentinelPrimary()
	node := l.node()
	if node == nil || !known {
		return nil
	}
	line, err := topology.Connect(l.tasks.Context(), node)
	if err != nil {
		return nil
	}
	w := &wire{conn: &line, primary: primary, heard: time.Now()}
	if !line.Replica {
		w.checked = w.heard
	}
	return w
}

// replace has pipelines go to w from now on.
func (l *lane) replace(w *wire) {
	if l.wire != l.shared {
		l.retired = append(l.retired, l.wire)
	}
	l.wire = w
	l.prune(maxRetired)
}

// prune closes the retired connections from which no reply is wanted, and all but the latest keep.
func (l *lane) prune(keep int) {
	surplus := len(l.retired) - keep
	l.retired = slices.DeleteFunc(l.retired, func(w *wire) bool {
		if surplus--; surplus < 0 && slices.ContainsFunc(w.flights, (*pipeline).wanted) {
			return false
		}
		l.tasks.Go(w.conn.Close)
		return true
	})
}

// silent reports whether the lane's connection has kept a pipeline waiting for too long.
func (l *lane) silent(now time.Time) bool {
	return slices.ContainsFunc(l.wire.flights, func(p *pipeline) bool {
		return now.Sub(p.sent) > p.patience && now.Sub(l.wire.heard) > p.patience
	})
}

// sweep deals with silence. It reports whether anything is still on its way.
func (l *lane) sweep(now time.Time) (busy bool) {
	if l.stopped {
		return false
	}
	if l.silent(now) {
		l.slots.Refresh()
		l.dial(now)
	}
	for _, w := range append([]*wire{l.shared, l.wire}, l.retired...) {
		for _, p := range w.flights {
			if now.Sub(p.sent) > p.patience {
				p.repeat(now)
			}
			if p.abandon != nil && p.shouldAbandon(now) {
				p.abandon()
			}
			busy = true
		}
	}
	l.prune(maxRetired)
	l.wake(now)
	return busy || l.waiting() > 0
}

func (l *lane) close() {
	l.replace(l.shared)
	l.prune(0)
	l.stopped = true
	close(l.work)
}
