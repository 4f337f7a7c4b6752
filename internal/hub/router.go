package hub

import (
	"context"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/rueidis"

	"github.com/rcoord/rcoord/internal/keys"
	"github.com/rcoord/rcoord/internal/task"
)

// router keeps each listener on the primary of its target's slot. Classic channels would work
// on any node, but only there do PUBLISH and PUBSUB NUMSUB count their subscribers.
type router struct {
	hub  *Hub
	wake chan struct{}

	// Guarded by the hub's mutex.
	spans   []span // in slot order
	started bool
}

// span is a run of slots with one primary.
type span struct {
	first, last int64
	addr        string
}

// route returns the primary for target, or "" for the router to find one.
func (r *router) route(target Target) string {
	if !r.started {
		r.started = true
		r.hub.tasks.Go(r.run)
	}
	slot := int64(keys.Slot(target.Name))
	i, _ := slices.BinarySearchFunc(r.spans, slot, func(s span, slot int64) int { return int(s.last - slot) })
	if i == len(r.spans) || r.spans[i].first > slot {
		r.poke()
		return ""
	}
	return r.spans[i].addr
}

// poke has the slot map read soon. It does nothing outside a Cluster.
func (r *router) poke() {
	if r != nil {
		task.Signal(r.wake)
	}
}

func (r *router) run() {
	ctx := r.hub.tasks.Context()
	for {
		select {
		case <-r.wake:
		case <-time.After(checkEvery):
		case <-ctx.Done():
			return
		}
		if r.idle() {
			continue
		}
		if spans := r.read(ctx); len(spans) > 0 {
			r.apply(spans)
		} else {
			r.poke()
		}
		task.Sleep(ctx, lazily)
	}
}

func (r *router) idle() bool {
	r.hub.mu.Lock()
	defer r.hub.mu.Unlock()
	for _, k := range r.hub.links {
		if len(k.entries) > 0 {
			return false
		}
	}
	return true
}

// read asks some node for the slot map. It returns nil if that node does not answer.
func (r *router) read(ctx context.Context) []span {
	ctx, cancel := context.WithTimeout(ctx, checkEvery)
	defer cancel()
	rdb := r.hub.rdb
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
				rdb.Do(ctx, rdb.B().Arbitrary("EXISTS").Keys(r.hub.beacon).Build().SetSlot(keys.Tag(uint16(s.first)))) //nolint:gosec // A slot.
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

// apply moves the listeners whose slot has a new primary, and closes the links of servers
// that are primaries no longer.
func (r *router) apply(spans []span) {
	h := r.hub
	h.mu.Lock()
	defer h.mu.Unlock()
	if slices.Equal(spans, r.spans) {
		return
	}
	r.spans = spans
	var moving []*entry
	for addr, k := range h.links {
		for _, entries := range k.entries {
			for _, e := range entries {
				if r.route(e.Target) != addr {
					moving = append(moving, e)
				}
			}
		}
	}
	for _, e := range moving {
		for _, l := range e.all() {
			e.remove(l)
			moved := h.linkFor(e.Target).add(e.Target, l)
			moved.missed = true
		}
	}
	for addr, k := range h.links {
		if !slices.ContainsFunc(spans, func(s span) bool { return s.addr == addr }) && (addr != "" || len(k.entries) == 0) {
			k.stop()
			delete(h.links, addr)
		}
	}
}
