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
)

// SlotMap is a client's map of a Cluster's primaries. Outside a Cluster it is empty and does nothing.
type SlotMap struct {
	rdb      rueidis.Client
	tasks    *task.Group
	ownKey   string // one that the client's ACL covers
	spans    atomic.Pointer[[]span]
	wake     chan struct{}
	starting sync.Once
	watchers []watcher
	adopting sync.Mutex
	adopted  atomic.Int64 // the request that spans came from
}

// span is a run of slots with one primary.
type span struct {
	first, last int64
	addr        string
}

type watcher struct {
	changed    func()
	interested func() bool
}

// NewSlotMap returns a map that is read when it is first needed. ownKey is a key that the client's ACL covers.
func NewSlotMap(rdb rueidis.Client, tasks *task.Group, ownKey string) *SlotMap {
	m := &SlotMap{rdb: rdb, tasks: tasks, ownKey: ownKey, wake: make(chan struct{}, 1)}
	m.spans.Store(new([]span))
	return m
}

// Watch has changed called after each change, and the map read every second while interested
// says so. It must be called before the map is used.
func (m *SlotMap) Watch(changed func(), interested func() bool) {
	m.watchers = append(m.watchers, watcher{changed, interested})
}

// Primary returns the address of the primary for a key or channel, or "" if none is known.
func (m *SlotMap) Primary(key string) string {
	if spans := *m.spans.Load(); len(spans) > 0 {
		slot := int64(keys.Slot(key))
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

// Refresh has the map read soon.
func (m *SlotMap) Refresh() {
	if m.rdb.Mode() == rueidis.ClientModeCluster {
		m.starting.Do(func() { m.tasks.Go(m.run) })
		task.Signal(m.wake)
	}
}

func (m *SlotMap) run() {
	ctx, asked := m.tasks.Context(), int64(0)
	for {
		select {
		case <-m.wake:
		case <-time.After(time.Second):
			if !slices.ContainsFunc(m.watchers, func(w watcher) bool { return w.interested() }) {
				continue
			}
		case <-ctx.Done():
			return
		}
		for first := asked + 1; m.adopted.Load() < first && ctx.Err() == nil; task.Sleep(ctx, askPause) {
			asked++
			m.ask(ctx, asked)
		}
	}
}

// ask makes the nth request for the map. The node may be the silent one, so it returns in time for
// another to be asked. A late answer still counts.
func (m *SlotMap) ask(ctx context.Context, n int64) {
	limit, cancel := context.WithTimeout(ctx, askAgainAfter)
	defer cancel()
	task.Await(limit, func() bool {
		spans := m.read(ctx)
		m.tasks.Go(func() { m.adopt(n, spans) })
		return true
	})
}

func (m *SlotMap) adopt(n int64, spans []span) {
	m.adopting.Lock()
	defer m.adopting.Unlock()
	if len(spans) == 0 || n < m.adopted.Load() {
		return
	}
	if m.adopted.Store(n); !slices.Equal(spans, *m.spans.Swap(&spans)) {
		for _, w := range m.watchers {
			w.changed()
		}
	}
}

// read asks some node for the slot map.
func (m *SlotMap) read(ctx context.Context) []span {
	rdb := m.rdb
	rows, _ := rdb.Do(ctx, rdb.B().Arbitrary("CLUSTER", "SLOTS").Build()).ToArray()
	nodes := rdb.Nodes()
	var spans []span
	for _, row := range rows {
		fields, _ := row.ToArray()
		if len(fields) < 3 {
			continue
		}
		var s span
		s.first, _ = fields[0].AsInt64()
		s.last, _ = fields[1].AsInt64()
		if primary, _ := fields[2].ToArray(); len(primary) >= 2 {
			host, _ := primary[0].ToString()
			port, _ := primary[1].AsInt64()
			s.addr = address(nodes, host, strconv.FormatInt(port, 10))
			if nodes[s.addr] == nil {
				// A new node: rueidis learns of it from being redirected there.
				rdb.Do(ctx, rdb.B().Arbitrary("EXISTS").Keys(m.ownKey).Build().SetSlot(keys.Tag(uint16(s.first)))) //nolint:gosec // A slot.
			}
			spans = append(spans, s)
		}
	}
	slices.SortFunc(spans, func(a, b span) int { return int(a.first - b.first) })
	return spans
}

// address names a node as rueidis does. A node may leave out its host, meaning "the one that
// you reach me at".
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
