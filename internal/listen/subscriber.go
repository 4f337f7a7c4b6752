package listen

import (
	"cmp"
	"context"
	"maps"
	"sync"
	"time"

	"github.com/redis/rueidis"

	"github.com/rcoord/rcoord/internal/sender"
	"github.com/rcoord/rcoord/internal/store"
	"github.com/rcoord/rcoord/internal/task"
	"github.com/rcoord/rcoord/internal/topology"
)

const maxRedial = 250 * time.Millisecond

// link is the connection to one primary.
type link struct {
	hub  *Hub
	addr string
	ctx  context.Context
	stop context.CancelFunc
	wake chan struct{}
	lazy *time.Timer

	// Those of run.
	helpers    sync.WaitGroup
	hadPrimary bool // a connection has led to a primary, so a replica will not do

	// Guarded by the hub's mutex.
	entries  map[string][]*entry // by name
	urgent   map[*entry]struct{}
	deferred map[*entry]struct{}
}

func newLink(h *Hub, addr string) *link {
	k := &link{hub: h, addr: addr, wake: make(chan struct{}, 1), lazy: time.NewTimer(0), entries: map[string][]*entry{}}
	k.urgent, k.deferred = map[*entry]struct{}{}, map[*entry]struct{}{}
	k.ctx, k.stop = context.WithCancel(h.tasks.Context())
	return k
}

// run keeps the link connected for as long as it has work.
func (k *link) run() {
	defer k.helpers.Wait()
	defer k.stop()
	var pause time.Duration
	for k.await(k.ctx, nil) == nil {
		began := time.Now()
		err := k.serve()
		if k.ctx.Err() != nil {
			return
		}
		if pause == 0 || time.Since(began) > sender.Patience {
			pause = time.Millisecond
			k.hub.log.Warn("rcoord: subscriber connection lost, reconnecting", "error", err)
		}
		k.broken(err)
		task.Sleep(k.ctx, pause)
		pause = min(2*pause, maxRedial)
	}
}

// await returns nil when there is urgent work, or else why to stop.
func (k *link) await(ctx context.Context, failed <-chan error) error {
	for {
		select {
		case <-k.wake:
			return nil
		case <-k.lazy.C:
			k.hub.mu.Lock()
			for e := range k.deferred {
				if e.active || len(e.listeners) > 0 {
					e.now()
				}
			}
			k.deferred = map[*entry]struct{}{}
			k.hub.mu.Unlock()
		case err := <-failed:
			return cmp.Or(err, rueidis.ErrClosing)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// serve connects, and keeps the server in line with the entries until the connection fails.
func (k *link) serve() error {
	node := topology.Node(k.hub.rdb, k.addr)
	if node == nil {
		return topology.ErrNoPrimary
	}
	wire, err := topology.Connect(k.ctx, node)
	if err != nil {
		return err
	}
	ctx, fail := context.WithCancelCause(k.ctx)
	// Closed rather than released: rueidis would return it to the pool with tracking off.
	defer k.helpers.Go(wire.Close)
	defer fail(nil)
	wire.SetPubSubHooks(rueidis.PubSubHooks{OnMessage: k.onMessage, OnSubscription: k.onSubscription})
	failed := wire.SetOnInvalidations(k.onInvalidations)

	switch k.hadPrimary = k.hadPrimary || !wire.Replica; k.hub.rdb.Mode() {
	case rueidis.ClientModeSentinel:
		results, err := k.send(wire, []rueidis.Completed{wire.B().Subscribe().Channel(k.hub.beacon).Build()})
		if err != nil {
			return err
		}
		if results[0].Error() == nil {
			k.helpers.Go(func() { fail(k.every(ctx, k.checkBeacon)) })
		}
	case rueidis.ClientModeStandalone:
		picky := k.hadPrimary
		k.helpers.Go(func() { fail(k.followAddress(ctx, node, wire, picky)) })
	}
	for err == nil {
		if err = k.flush(wire); err == nil {
			err = k.await(ctx, failed)
		}
	}
	return err
}

// broken tells every listener, and queues every entry for the next connection.
func (k *link) broken(err error) {
	told := map[*entry][]*Listener{}
	k.hub.mu.Lock()
	for _, entries := range k.entries {
		for _, e := range entries {
			told[e] = e.all()
		}
	}
	for e, listeners := range told {
		e.active, e.newcomers = false, maps.Clone(e.listeners)
		if len(listeners) == 0 {
			e.forget()
		} else {
			e.now()
		}
	}
	k.hub.mu.Unlock()
	for e, listeners := range told {
		e.tell(listeners, Event{Signal: Down, Err: err})
	}
	k.hub.slots.Refresh()
}

func (k *link) onMessage(m rueidis.PubSubMessage) {
	ev := Event{Signal: Message, Channel: m.Channel, Payload: m.Message}
	if m.Pattern != "" {
		k.broadcast(store.Target{Kind: store.Pattern, Name: m.Pattern}, ev)
		return
	}
	// rueidis does not say whether a message was sharded. Whoever needs to know keeps the two
	// kinds on different hubs.
	k.broadcast(store.Target{Kind: store.Channel, Name: m.Channel}, ev)
	k.broadcast(store.Target{Kind: store.Shard, Name: m.Channel}, ev)
}

func (k *link) broadcast(target store.Target, ev Event) {
	var listeners []*Listener
	k.hub.mu.Lock()
	e := k.find(target)
	if e != nil {
		listeners = e.all()
	}
	k.hub.mu.Unlock()
	e.tell(listeners, ev)
}

// onSubscription notices the server ending a sharded subscription because its slot has left.
func (k *link) onSubscription(s rueidis.PubSubSubscription) {
	if s.Kind != "sunsubscribe" {
		return
	}
	k.hub.mu.Lock()
	defer k.hub.mu.Unlock()
	if e := k.find(store.Target{Kind: store.Shard, Name: s.Channel}); e != nil && e.active {
		e.active, e.missed = false, true
		e.now()
	}
}

// onInvalidations gets nil when the server has been flushed.
func (k *link) onInvalidations(keys []rueidis.RedisMessage) {
	eager := map[*entry][]*Listener{}
	touched := func(entries []*entry) {
		for _, e := range entries {
			if e.IsKey() {
				e.refresh()
			}
			if e.Kind == store.EagerKey {
				eager[e] = e.all()
			}
		}
	}
	k.hub.mu.Lock()
	for _, key := range keys {
		name, _ := key.ToString()
		touched(k.entries[name])
	}
	if keys == nil {
		for _, entries := range k.entries {
			touched(entries)
		}
	}
	k.hub.mu.Unlock()
	for e, listeners := range eager {
		e.tell(listeners, Event{Signal: Message})
	}
}
