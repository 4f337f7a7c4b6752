package engine

import (
	"github.com/rcoord/rcoord/internal/listen"
	"github.com/rcoord/rcoord/internal/store"
)

// foreignWatch listens for what a foreign holder does. Java and SETNX code send no grant, so a waiter
// behind them has to find out for itself that the name is free.
type foreignWatch struct {
	name      *name
	tracksKey bool   // it tracks the key, rather than listen to Redisson's channel
	stop      func() // nil if there is no way to listen, and the queue polls
}

// updateForeignWatch starts or stops the watch, as the queue wants.
func (n *name) updateForeignWatch() {
	wanted := n.queue.WatchesForeignHolder()
	switch {
	case wanted && n.foreignWatch == nil:
		n.startForeignWatch()
	case !wanted && n.foreignWatch != nil:
		n.stopForeignWatch()
	}
}

func (n *name) startForeignWatch() {
	// The queue polls until the server has confirmed that it is listening.
	n.queue.SetHearsForeignHolder(false)
	target := n.object.ForeignChanges(n.mode)
	w := &foreignWatch{name: n, tracksKey: target.Kind == store.EagerKey}
	n.foreignWatch = w
	if w.tracksKey && !n.engine.ports.Tracks() {
		return
	}
	w.stop = n.engine.ports.Listen(target, w.hear)
}

func (n *name) stopForeignWatch() {
	n.queue.SetHearsForeignHolder(false)
	if n.foreignWatch.stop != nil {
		n.foreignWatch.stop()
	}
	n.foreignWatch = nil
}

func (w *foreignWatch) hear(ev listen.Event) {
	n := w.name
	e := n.engine
	now := e.lock()
	defer e.unlock(now)
	if n.foreignWatch != w {
		// The event was on its way when the watch stopped.
		return
	}
	if ev.Signal != listen.Message {
		// If the user may not subscribe to Redisson's channel, there is nothing to poll for: only Java
		// would have published there and not to the inbox.
		channelRefused := ev.Signal == listen.Refused && !w.tracksKey
		n.queue.SetHearsForeignHolder(ev.Signal == listen.Up || channelRefused)
	}
	keyStillExists := w.tracksKey && ev.Signal == listen.Up && ev.Payload == "1"
	if !keyStillExists {
		n.queue.ForeignHolderActed(now)
		n.advance(now)
	}
}
