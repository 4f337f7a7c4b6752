package sim

import (
	"github.com/rcoord/rcoord/internal/keys"
	"github.com/rcoord/rcoord/internal/store"
)

// askWanted is Hold.Wanted.
func (h *hold) askWanted() {
	if h.wanted == nil {
		h.log(h.c.name, "calls wanted %s", h.stake.owner)
		h.grant.Pin()
		h.wanted, h.askedAt = h.grant.Wanted().Err, h.now
	}
	h.next()
}

// checkWanted requires that a holder hears of whoever waits, and of nobody else.
func (h *hold) checkWanted() {
	if h.wanted == nil || h.heard || !h.live() {
		return
	}
	if h.heard = h.wanted() != nil; h.heard {
		h.log(h.c.name, "hears that %s is wanted", h.stake.owner)
		// A waiter that has gone takes a moment to say so, and one with a fault longer.
		somebody := len(h.waiting) > 0 || h.server.strangers[h.channel()] > 0 || h.waitedAt.After(h.began) || h.gaveUpAt.After(h.began.Add(-100*ms))
		if !somebody && h.allCalmSince(h.began.Add(-store.ResendWindow)) {
			h.fail("answer", "%s is said to be wanted, but nobody has waited", h.stake.owner)
		}
		return
	}
	for _, w := range h.waiting {
		from := h.now.Add(-1200 * ms)
		if w.polls && w.began.Before(h.began.Add(100*ms)) {
			from = from.Add(-s) // It has no ticket, and shows only when it next asks.
		}
		calm := from.Add(-h.recovery())
		if !h.stake.robbed && h.askedAt.Before(from) && h.c.calmSince(calm) && w.began.Before(from) && w.calmSince(calm) {
			h.fail("progress", "%s has not heard that it is wanted", h.stake.owner)
		}
	}
}

// channel is where Java's waiters subscribe.
func (l *lock) channel() string { return keys.Redisson("redisson_lock__channel", l.key) }
