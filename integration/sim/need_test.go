package sim

import (
	"time"

	"github.com/rcoord/rcoord/internal/conn"
)

// This file stands in for the sender's watch on the replica, with the times that package conn has.

const (
	// censusPeriod is how long a client may take to notice a change while it knows of a replica.
	censusPeriod = 900 * ms
	// arrivalPeriod is how long it may take to notice a replica that has come.
	arrivalPeriod = 3 * s
)

// goneAfter is how long after a client has noticed a state its writes stop waiting for the replica.
var goneAfter = map[replicaState]time.Duration{absent: 0, dead: 2500 * ms, hung: 10 * s}

// replicaView is what a client with the default Ack knows of the replica.
type replicaView struct {
	need    conn.Need
	changes int      // how many times the replica's state has changed
	held    []func() // the attempts that are held back while the need is Undecided
}

// Need implements engine.Ports.
func (c *client) Need(string) conn.Need {
	switch {
	case c.weather.ack.Replicas == 0:
		return conn.Unneeded
	case c.weather.ack.Strict():
		return conn.Needed
	}
	return c.view.need
}

// asksForReplica reports whether the call is one that waits for a replica, if there is one.
func (f *flight) asksForReplica() bool {
	return f.call.Acked && (f.weather.ack.Strict() || !f.call.AckedOnlyIfStrict)
}

// need returns whether the call's next attempt has to wait for the replica.
func (f *flight) need() conn.Need {
	if !f.asksForReplica() {
		return conn.Unneeded
	}
	return f.Need(f.call.Keys[0])
}

func (c *client) doesWithoutReplica() bool { return !c.dead && c.Need("") == conn.Unneeded }

// takeFirstCensus has a new client learn whether there is a replica.
func (c *client) takeFirstCensus() {
	if c.weather.ack.IfPresent {
		c.takeCensus(0)
	}
}

// noticeReplica has the client learn, in time, that the replica's state has changed.
func (c *client) noticeReplica() {
	if !c.weather.ack.IfPresent {
		return
	}
	c.view.changes++
	period := censusPeriod
	if c.view.need == conn.Unneeded {
		period = arrivalPeriod
	}
	c.takeCensus(c.between(ms, period))
}

// takeCensus asks the primary about its replica, d from now or once it can be reached.
func (c *client) takeCensus(d time.Duration) {
	reachable := later(c.server.upAt, c.cutUntil)
	c.unlessChanged(max(d, reachable.Sub(c.now)), func() {
		c.unlessChanged(2*c.latency(), c.counted)
	})
}

// unlessChanged is client.in for what the replica's next change of state makes void.
func (c *client) unlessChanged(d time.Duration, fn func()) {
	changes := c.view.changes
	c.in(d, func() {
		if c.view.changes == changes {
			fn()
		}
	})
}

func (c *client) counted() {
	state := c.replica.state
	switch {
	case state == following:
		c.setNeed(conn.Needed)
		return
	case c.view.need == conn.Unneeded:
		return
	case state == hung:
		c.setNeed(conn.Needed)
	case state == dead:
		c.setNeed(conn.Undecided)
	}
	c.unlessChanged(goneAfter[state], func() { c.setNeed(conn.Unneeded) })
}

var needNames = map[conn.Need]string{conn.Undecided: "are held back", conn.Needed: "wait for the replica", conn.Unneeded: "do not wait"}

func (c *client) setNeed(need conn.Need) {
	if need == c.view.need {
		return
	}
	c.log(c.name, "has writes that %s", needNames[need])
	c.view.need = need
	if need == conn.Unneeded {
		c.replica.notWaitedFor()
	}
	held := c.view.held
	c.view.held = nil
	for _, attempt := range held {
		attempt()
	}
}
