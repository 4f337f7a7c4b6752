package queue

import (
	"fmt"
	"time"

	"github.com/rcoord/rcoord/internal/hub"
	"github.com/rcoord/rcoord/internal/keys"
	"github.com/rcoord/rcoord/internal/script"
	"github.com/rcoord/rcoord/internal/store"
)

// linger is how long a slot's inbox is kept after its last use.
const linger = 30 * time.Second

// inbox is a channel on which the client hears of its grants. It has one; with sharded
// pub/sub, one for each slot that it waits in.
type inbox struct {
	table    *Table
	channel  string
	sharded  bool
	listener *hub.Listener
	lines    map[*line]struct{}
	upSince  time.Time // zero while down
	idle     *time.Timer
}

func (t *Table) inboxName(mode script.Mode, key string) string {
	if mode == script.Sharded {
		return t.Prefix + "rcoord:inbox:{" + keys.Tag(keys.Slot(key)) + "}:" + t.ID
	}
	return t.Prefix + "rcoord:inbox:" + t.ID
}

func (t *Table) inbox(mode script.Mode, channel string) *inbox {
	in := t.inboxes[channel]
	if in == nil {
		in = &inbox{table: t, channel: channel, sharded: mode == script.Sharded, lines: map[*line]struct{}{}}
		in.listener = t.Hub.Listen(store.Channel(mode, channel), in.hear)
		t.inboxes[channel] = in
	}
	return in
}

// attach has the inbox serve a line whose last step was sent at the given time.
func (in *inbox) attach(l *line, sent time.Time) {
	l.inbox, in.lines[l] = in, struct{}{}
	switch {
	case in.upSince.IsZero():
		l.schedule(time.Now().Add(poll))
	case in.upSince.After(sent):
		l.schedule(sent)
	}
}

func (in *inbox) detach(l *line) {
	if in == nil {
		return
	}
	l.inbox = nil
	if delete(in.lines, l); len(in.lines) > 0 || !in.sharded {
		return
	}
	if in.idle == nil {
		in.idle = time.AfterFunc(linger, func() {
			in.table.mu.Lock()
			defer in.table.mu.Unlock()
			if len(in.lines) == 0 {
				in.close()
			}
		})
	}
	in.idle.Reset(linger)
}

func (in *inbox) close() {
	if in.table.inboxes[in.channel] == in {
		delete(in.table.inboxes, in.channel)
	}
	in.listener.Close()
	if in.idle != nil {
		in.idle.Stop()
	}
}

func (in *inbox) hear(ev hub.Event) {
	t := in.table
	t.mu.Lock()
	defer t.mu.Unlock()
	switch ev.Signal {
	case hub.Message:
		t.deliver(ev.Payload)
	case hub.Refused:
		in.close()
		err := fmt.Errorf("waiting needs the right to the pub/sub channel %q: %w", in.channel, ev.Err)
		for l := range in.lines {
			in.detach(l)
			l.fail(func(p *party) bool { return !p.trying }, err)
			l.advance()
		}
	case hub.Up, hub.Down:
		// Either way a grant may have been missed.
		if in.upSince = (time.Time{}); ev.Signal == hub.Up {
			in.upSince = time.Now()
		}
		for l := range in.lines {
			l.wake(0)
		}
	}
}

func (t *Table) deliver(payload string) {
	news, ok := store.ParseNews(payload)
	tk := t.tickets[news.Ticket]
	if !ok || tk == nil || !tk.sent {
		return // Its leave will pass the grant on.
	}
	l := tk.party.line
	if news.Grant {
		if news.Clock >= tk.clock {
			tk.party.grant(tk, news.TTL, true)
			l.advance()
		}
		return
	}
	if l.flight != nil {
		l.flight.briefed = true
	}
	if l.watch != nil {
		l.watch.wanted = true
	}
	if news.TTL > 0 {
		news.TTL += time.Millisecond
	}
	l.wake(news.TTL)
}
