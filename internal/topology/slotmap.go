package topology

import (
	"context"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/rueidis"

	"github.com/rcoord/rcoord/internal/keys"
	"github.com/rcoord/rcoord/internal/task"
)

const (
	// askAgainAfter is how long a node may take to give the map before another is asked.
	askAgainAfter = 500 * time.Millisecond
	// askPause separates two requests for the map.
	askPause = 50 * time.Millisecond
	// pollEvery is how often the map is read while a watcher wants that.
	pollEvery = time.Second
)

// SlotMap is a client's map of a Cluster's primaries. Outside a Cluster it is empty and does nothing.
type SlotMap struct {
	rdb      rueidis.Client
	tasks    *task.Group
	ownKey   string // a key that the client's ACL covers
	watchers []watcher
	spans    atomic.Pointer[[]span] // in the order of their slots

	start         sync.Once
	refreshWanted chan struct{}
	adopting      sync.Mutex   // makes the watchers hear of the changes one at a time, in order
	adopted       atomic.Int64 // the number of the request that spans came from
}

// span is a run of slots with one primary.
type span struct {
	first, last int64
	addr        string
}

type watcher struct {
	changed      func()
	wantsPolling func() bool
}

// NewSlotMap returns a map that is read when it is first needed. ownKey is a key that the client's ACL covers.
func NewSlotMap(rdb rueidis.Client, tasks *task.Group, ownKey string) *SlotMap {
	m := &SlotMap{rdb: rdb, tasks: tasks, ownKey: ownKey, refreshWanted: make(chan struct{}, 1)}
	m.spans.Store(new([]span))
	return m
}

// Watch arranges for changed to be called after each change. While wantsPolling reports true, the map is
// read every second. Call Watch before the map is used.
func (m *SlotMap) Watch(changed func(), wantsPolling func() bool) {
	m.watchers = append(m.watchers, watcher{changed, wantsPolling})
}

// Primary returns the address of the primary for a key or channel. If none is known, it returns "" and
// refreshes the map.
func (m *SlotMap) Primary(key string) string {
	spans := *m.spans.Load()
	if len(spans) > 0 {
		slot := int64(keys.Slot(key))
		// This finds the first span that does not end before the slot.
		i, _ := slices.BinarySearchFunc(spans, slot, func(s span, slot int64) int { return int(s.last - slot) })
		if i < len(spans) && spans[i].first <= slot {
			return spans[i].addr
		}
	}
	m.Refresh()
	return ""
}

// IsPrimary reports whether the server at addr has slots.
func (m *SlotMap) IsPrimary(addr string) bool {
	return slices.ContainsFunc(*m.spans.Load(), func(s span) bool { return s.addr == addr })
}

// HasSeveralPrimaries reports whether the map is of a Cluster with more than one shard.
func (m *SlotMap) HasSeveralPrimaries() bool {
	spans := *m.spans.Load()
	return slices.ContainsFunc(spans, func(s span) bool { return s.addr != spans[0].addr })
}

// Refresh asks for the map to be read soon. It does not block.
func (m *SlotMap) Refresh() {
	if m.rdb.Mode() == rueidis.ClientModeCluster {
		m.start.Do(func() { m.tasks.Go(m.run) })
		task.Signal(m.refreshWanted)
	}
}

// run reads the map whenever that is wanted, until the tasks are stopped.
func (m *SlotMap) run() {
	ctx := m.tasks.Context()
	var lastRequest int64
	for m.awaitReasonToRead(ctx) {
		// A late answer to an earlier request may be older than the reason, so it does not end this loop.
		firstRequest := lastRequest + 1
		for m.adopted.Load() < firstRequest && ctx.Err() == nil {
			lastRequest++
			m.ask(ctx, lastRequest)
			task.Sleep(ctx, askPause)
		}
	}
}

// awaitReasonToRead waits for a Refresh or a poll. It reports false if ctx ends first.
func (m *SlotMap) awaitReasonToRead(ctx context.Context) bool {
	for {
		select {
		case <-m.refreshWanted:
			return true
		case <-time.After(pollEvery):
			if slices.ContainsFunc(m.watchers, func(w watcher) bool { return w.wantsPolling() }) {
				return true
			}
		case <-ctx.Done():
			return false
		}
	}
}

// ask makes a numbered request for the map. The node that gets it may be silent, so ask returns in time
// for another node to be asked. A late answer is still adopted.
func (m *SlotMap) ask(ctx context.Context, request int64) {
	limit, cancel := context.WithTimeout(ctx, askAgainAfter)
	defer cancel()
	task.Await(limit, func() bool {
		spans := m.read(ctx)
		m.tasks.Go(func() { m.adopt(request, spans) })
		return true
	})
}

// adopt makes the answer to a request the current map, unless it is empty or a later one has been adopted.
func (m *SlotMap) adopt(request int64, spans []span) {
	m.adopting.Lock()
	defer m.adopting.Unlock()
	if len(spans) == 0 || request < m.adopted.Load() {
		return
	}
	m.adopted.Store(request)
	previous := m.spans.Swap(&spans)
	if slices.Equal(spans, *previous) {
		return
	}
	for _, w := range m.watchers {
		w.changed()
	}
}

// read asks some node for the slot map. It returns nothing if that fails.
func (m *SlotMap) read(ctx context.Context) []span {
	rows, _ := m.rdb.Do(ctx, m.rdb.B().Arbitrary("CLUSTER", "SLOTS").Build()).ToArray()
	nodes := m.rdb.Nodes()
	var spans []span
	for _, row := range rows {
		s, ok := parseSpan(row, nodes)
		if !ok {
			continue
		}
		if nodes[s.addr] == nil {
			m.discoverPrimaryOf(ctx, s)
		}
		spans = append(spans, s)
	}
	slices.SortFunc(spans, func(a, b span) int { return int(a.first - b.first) })
	return spans
}

// parseSpan reads a row of CLUSTER SLOTS: the first slot, the last slot, and the primary's host and port.
func parseSpan(row rueidis.RedisMessage, nodes map[string]rueidis.Client) (s span, ok bool) {
	fields, _ := row.ToArray()
	if len(fields) < 3 {
		return span{}, false
	}
	primary, _ := fields[2].ToArray()
	if len(primary) < 2 {
		return span{}, false
	}
	s.first, _ = fields[0].AsInt64()
	s.last, _ = fields[1].AsInt64()
	host, _ := primary[0].ToString()
	port, _ := primary[1].AsInt64()
	s.addr = address(nodes, host, strconv.FormatInt(port, 10))
	return s, true
}

// discoverPrimaryOf makes rueidis learn of a new node, by sending a command that is redirected there.
func (m *SlotMap) discoverPrimaryOf(ctx context.Context, s span) {
	tag := keys.Tag(uint16(s.first)) //nolint:gosec // A slot fits.
	m.rdb.Do(ctx, m.rdb.B().Arbitrary("EXISTS").Keys(m.ownKey).Build().SetSlot(tag))
}

// address names a node as rueidis does. A node may leave out its host, which means the host that the
// client already uses for it.
func address(nodes map[string]rueidis.Client, host, port string) string {
	if host == "" {
		for addr := range nodes {
			if strings.HasSuffix(addr, ":"+port) {
				return addr
			}
		}
	}
	return net.JoinHostPort(host, port)
}
