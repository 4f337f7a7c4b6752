package sim

import (
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/rcoord/rcoord/integration/internal/model"
	"github.com/rcoord/rcoord/internal/listen"
	"github.com/rcoord/rcoord/internal/store"
)

// subscription is a listener in the hands of the stand-in for listen.Hub.
type subscription struct {
	*client
	target  store.Target
	notify  func(listen.Event)
	link    int  // how many times its connection has broken
	active  bool // Redis has it
	stopped bool
	heard   bool // an Up, on this connection
	answer  string
}

// Tracks implements engine.Ports.
func (c *client) Tracks() bool { return c.tracks }

// Listen implements engine.Ports.
func (c *client) Listen(target store.Target, notify func(listen.Event)) func() {
	sub := &subscription{client: c, target: target, notify: notify}
	c.server.subscriptions = append(c.server.subscriptions, sub)
	sub.ask()
	return func() {
		sub.stopped = true
		c.server.subscriptions = slices.DeleteFunc(c.server.subscriptions, func(other *subscription) bool { return other == sub })
	}
}

// ask subscribes, or reads a key with tracking.
func (sub *subscription) ask() {
	link, wait := sub.link, max(later(sub.unheardUntil, sub.cutUntil).Sub(sub.now), 0)
	if sub.target.Kind == store.Key {
		wait += 50 * ms
	}
	sub.after(wait+sub.way(), func() {
		if sub.stopped || sub.link != link || sub.dead {
			return
		}
		ev := listen.Event{Signal: listen.Up}
		if probe := sub.target.Probe; probe != nil {
			reply := sub.server.redis.Do(sub.now, slices.DeleteFunc([]string{probe.Command, sub.target.Name, probe.Argument}, func(s string) bool { return s == "" }))
			if ev.Payload = value(reply).Text; reply.Kind == model.Double {
				ev.Payload = reply.Text
			} else if reply.Kind == model.Int {
				ev.Payload = strconv.FormatInt(reply.Int, 10)
			}
		} else if sub.forbidden {
			ev = listen.Event{Signal: listen.Refused, Err: errors.New("NOPERM")}
		}
		sub.active = ev.Signal == listen.Up
		if !sub.heard || sub.target.Kind == store.EagerKey || ev.Payload != sub.answer {
			sub.heard, sub.answer = true, ev.Payload
			sub.inOrder(func() { sub.tell(ev) })
		}
	})
}

// inOrder has fn run in the client after all that was sent to its subscriber before.
func (sub *subscription) inOrder(fn func()) {
	if sub.broken != deaf {
		sub.newsAt = later(sub.newsAt, later(sub.now, sub.cutUntil).Add(sub.way()))
		sub.in(sub.newsAt.Sub(sub.now), fn)
	}
}

var signals = map[listen.Signal]string{listen.Up: "up", listen.Down: "down", listen.Refused: "refused", listen.Message: "message"}

func (sub *subscription) tell(ev listen.Event) {
	if !sub.stopped && !sub.closed {
		sub.log(sub.name, "hears on %s: %s %s", sub.target.Name, signals[ev.Signal], ev.Payload)
		if ev.Signal == listen.Message {
			sub.toldAt = sub.now
		}
		sub.notify(ev)
	}
}

// unsubscribe breaks the client's subscriber's connection for d.
func (c *client) unsubscribe(d time.Duration) {
	c.log(c.name, "has no subscriptions for %v", d)
	c.trouble(d)
	c.unheardUntil = later(c.unheardUntil, c.now.Add(d))
	for _, sub := range c.server.subscriptions {
		if sub.client == c {
			sub.link++
			sub.active, sub.heard = false, false
			sub.inOrder(func() { sub.tell(listen.Event{Signal: listen.Down}) })
			sub.ask()
		}
	}
}

func (sub *subscription) on(channel string, sharded bool) bool {
	return sub.active && !sub.dead && !sub.closed && !sub.target.IsKey() && sub.target.Name == channel && sharded == (sub.target.Kind == store.Shard)
}

func (sv *server) subscribers(channel string, sharded bool) int {
	n := sv.strangers[channel]
	for _, sub := range sv.subscriptions {
		if sub.on(channel, sharded) {
			n++
		}
	}
	return n
}

func (sv *server) publish(m model.Message) int {
	for _, sub := range sv.subscriptions {
		if !sub.on(m.Channel, m.Sharded) {
			continue
		}
		tell := func() { sub.tell(listen.Event{Signal: listen.Message, Channel: m.Channel, Payload: m.Payload}) }
		lost, late := sv.befalls(lostNews), sv.befalls(lateNews)
		if lost || late {
			sv.log("net", "holds back from %s: %s", sub.name, m.Payload)
			sub.trouble(s)
		} else {
			sub.inOrder(tell)
		}
		if (late || sv.befalls(doubleNews)) && sub.broken != deaf {
			sub.in(sv.between(ms, 8*s), tell)
		}
	}
	return sv.subscribers(m.Channel, m.Sharded)
}

// invalidate tells those who track a key that it has changed.
func (sv *server) invalidate(key string) {
	for _, sub := range sv.subscriptions {
		if sub.active && sub.target.IsKey() && sub.target.Name == key {
			sub.active = false
			sub.inOrder(func() {
				if sub.target.Kind == store.EagerKey {
					sub.tell(listen.Event{Signal: listen.Message})
				}
				sub.ask()
			})
		}
	}
}
