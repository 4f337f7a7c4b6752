package client

import (
	"time"

	"github.com/rcoord/rcoord/internal/listen"
	"github.com/rcoord/rcoord/internal/sender"
	"github.com/rcoord/rcoord/internal/store"
)

// ports is engine.Ports with real connections and the real clock. The simulator has its own.
type ports struct {
	*sender.Sender
	hub           *listen.Hub
	timer         *time.Timer // calls the engine's Tick
	beforeRequest func()
}

func (p *ports) Submit(c *sender.Call) {
	p.beforeRequest()
	p.Sender.Submit(c)
}

func (*ports) Now() time.Time                  { return time.Now() }
func (*ports) Since(t time.Time) time.Duration { return time.Since(t) }
func (p *ports) WakeAt(t time.Time)            { p.timer.Reset(time.Until(t)) }
func (p *ports) Tracks() bool                  { return p.hub.Tracks() }

func (p *ports) Listen(target store.Target, notify func(listen.Event)) func() {
	return p.hub.Listen(target, notify).Close
}
