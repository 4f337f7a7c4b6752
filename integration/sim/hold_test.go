package sim

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rcoord/rcoord/internal/engine"
	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/sender"
	"github.com/rcoord/rcoord/internal/store"
)

// hold is one caller's use of a grant, as package handle would make it.
type hold struct {
	*lock
	style
	c     *client // nil for a foreign holder
	grant *engine.Grant
	stake *stake
	done  func()

	began        time.Time
	foreignUntil time.Time
	told         error // why its ctx has ended
	over         bool  // its caller has let go
	todo         int
	token        int64 // of the fence

	wanted  func() error // not nil once somebody waits
	askedAt time.Time
	heard   bool
}

// live reports whether code may be running that believes in the hold.
func (h *hold) live() bool {
	if h.c == nil {
		return h.now.Before(h.foreignUntil)
	}
	return h.told == nil && !h.c.dead && !h.c.paused()
}

func (h *hold) remove() {
	h.over = true
	h.holds = slices.DeleteFunc(h.holds, func(other *hold) bool { return other == h })
}

func (l *lock) begin(c *client, st style, g *engine.Grant, resumed bool, done func()) *hold {
	h := &hold{lock: l, style: st, c: c, grant: g, stake: l.stake(g.Claim().Owner), done: done, began: l.now, todo: l.rng.IntN(4)}
	l.user(c).heldAt = l.now.Add(time.Hour)
	h.stake.broken = time.Time{} // An earlier copy of its join may have been granted, and have lapsed.
	h.stake.used = true
	if err := g.Bind(h.ended); err != nil {
		l.log(c.name, "cannot use %s: %v", h.stake.owner, err)
		g.Release(true, func(error) { c.soon(h.finish) })
		return h
	}
	l.log(c.name, "holds %s as %s", l.key, h.stake.owner)
	l.holds = append(l.holds, h)
	if !h.stake.robbed {
		if l.now.Before(l.minimum) && !resumed {
			l.fail("minimum", "%s has %s, though a minimum hold lasts until %s", c.name, l.key, stamp(l.minimum))
		}
		// The client counts the rest of it, on a clock that may run fast.
		l.minimum = h.stake.since.Add(st.terms.MinHold - st.terms.MinHold/200 - ms)
	}
	h.next()
	return h
}

func (h *hold) finish() {
	if !slices.ContainsFunc(h.holds, func(other *hold) bool { return other.c == h.c }) {
		h.user(h.c).heldAt = h.now
	}
	h.done()
}

// ended is told what ends the held ctx.
func (h *hold) ended(err error) {
	h.log(h.c.name, "is told of %s: %v", h.stake.owner, err)
	if h.told != nil {
		h.fail("answer", "%s was told twice", h.stake.owner)
	}
	h.told = err
	h.judgeLoss(err)
}

// judgeLoss requires that a loss has a cause.
func (h *hold) judgeLoss(err error) {
	t := h.terms
	if errors.Is(err, errs.ErrLost) && t.Renewed && (t.MaxHold == 0 || h.since(h.began) < t.MaxHold-t.MaxHold/100-ms) &&
		!h.stake.robbed && h.c.calmSince(h.began.Add(-t.TTL-s)) {
		h.fail("answer", "nothing was wrong, but %s: %v", h.stake.owner, err)
	}
}

// checkRobbed requires that a holder hears in time that its key was removed.
func (h *hold) checkRobbed() {
	if h.c == nil || !h.live() || !h.stake.robbed || h.stake.until.After(h.now) {
		return
	}
	bound := 10 * s
	if h.c.tracks {
		bound = 700 * ms // Tracking starts after half a second.
	} else if h.terms.Renewed {
		bound = h.terms.TTL / 3
	}
	if from := h.now.Add(-bound - 100*ms); later(h.stake.until, h.began).Before(from) && h.c.calmSince(from.Add(-s)) {
		h.fail("loss", "%s was removed at %s, and its holder has not been told", h.stake.owner, stamp(h.stake.until))
	}
}

// next has the caller work for a while, and then do something with its hold.
func (h *hold) next() {
	h.c.in(h.between(h.work/100, h.work)/2, func() {
		if h.todo--; h.todo < 0 || len(h.actions) == 0 {
			h.end(h)
			return
		}
		// As after a pause, this may come before the timer.
		if h.grant.Err() != nil || h.told != nil {
			h.end(h)
			return
		}
		if !h.stake.robbed && !h.stake.until.After(h.now) {
			h.fail("loss", "Redis no longer has %s, whose Err is nil", h.stake.owner)
		}
		pick(h.world, h.actions...)(h)
	})
}

func (h *hold) exclusive() bool { return h.terms.Weight == 0 }

// letGo comes before Release or Transfer, and returns what judges their answer.
func (h *hold) letGo(what string) func(error) {
	h.log(h.c.name, "calls %s %s", what, h.stake.owner)
	h.remove()
	h.stake.kept = h.terms.MinHold > 0 && h.since(h.began) < h.terms.MinHold+h.terms.MinHold/100
	// Past its maximum a hold is lost, and its release ends it in Redis all the same.
	overdue := h.terms.MaxHold > 0 && h.since(h.began) >= h.terms.MaxHold-h.terms.MaxHold/100-ms
	// A result is offered to Redis even if its hold is lost.
	overdue = overdue || what == "keep" && errors.Is(h.grant.Err(), errs.ErrLost)
	at, ended := h.now, h.c.once(what)
	return func(err error) {
		ended()
		h.c.answered(what+" "+h.stake.owner, at, err)
		// A hold that is passed on within the client asks Redis nothing, and so cannot know of a robbery.
		if passed := h.now.Equal(at); err == nil && !h.stake.heldThrough(at) && (!passed || !h.stake.robbed) {
			h.fail("answer", "%s of %s returned nil, but it was not held throughout", what, h.stake.owner)
		}
		if errors.Is(h.told, errs.ErrLost) && !errors.Is(err, errs.ErrLost) {
			h.fail("answer", "%s was lost, but %s returned %v", h.stake.owner, what, err)
		}
		if errors.Is(err, errs.ErrLost) && !overdue && h.now.After(at) && !h.stake.robbed && h.stake.releasedAt.Equal(h.stake.until) {
			h.fail("answer", "%s ended %s, but returned %v", what, h.stake.owner, err)
		}
		h.judgeLoss(err)
		h.c.soon(h.finish)
	}
}

func (h *hold) release() { h.grant.Release(false, h.letGo("release")) }

func (h *hold) reenter() {
	h.grant.SetCount(1 + h.rng.IntN(3))
	h.next()
}

func (h *hold) extend() {
	if h.terms.Renewed {
		h.next()
		return
	}
	d, began := h.between(100*ms, 6*s), h.now
	h.log(h.c.name, "calls extend %s by %v", h.stake.owner, d)
	h.c.mayCancel(h.grant.Extend(d, func(err error) {
		h.c.answered("extend", began, err)
		if err == nil && !h.stake.robbed && h.stake.until.Before(began.Add(d-2*ms)) {
			h.fail("answer", "%s was extended by %v, but ends at %s", h.stake.owner, d, stamp(h.stake.until))
		}
		h.c.soon(h.next)
	}))
}

func (h *hold) fence() {
	if !h.exclusive() || h.token != 0 {
		h.next()
		return
	}
	h.grant.Pin()
	began := h.now
	h.c.mayCancel(h.grant.Request(h.grant.Claim().Fence(store.FenceExpiry{TTL: pick(h.world, 0, s)}, false), func(r sender.Reply, err error) {
		if h.c.answered("fence", began, err); err == nil {
			h.token = r.Int
			for _, other := range h.fences {
				if other.token == h.token || other.stake.broken.IsZero() && h.stake.broken.IsZero() && other.stake.since.Before(h.stake.since) != (other.token < h.token) {
					h.fail("fence", "%s has token %d, and %s has %d", other.stake.owner, other.token, h.stake.owner, h.token)
				}
			}
			h.fences = append(h.fences, h)
		}
		h.c.soon(h.next)
	}))
}

// write is one call of Exec, which increments a key of its own.
type write struct {
	by      *hold
	refused error // its caller was told that nothing was written

	succeeded bool // its caller was told that it was,
	life      int  // in this life of the server
}

func (h *hold) exec() {
	if !h.exclusive() {
		h.next()
		return
	}
	h.grant.Pin()
	h.serial++
	key, w, began, life := fmt.Sprint("data", h.serial, h.key), &write{by: h}, h.now, h.server.life
	h.writes[key] = w
	h.log(h.c.name, "calls exec on %s", key)
	h.c.mayCancel(h.grant.Request(h.grant.Claim().Exec([][]string{{"INCRBY", key, "1"}, {"MGET", key}}, []string{key}, false), func(_ sender.Reply, err error) {
		h.c.answered("exec", began, err)
		w.succeeded = err == nil
		w.life = life
		if err != nil && !errors.Is(err, errs.ErrUnknownOutcome) {
			w.refused = err
		}
		if written := h.server.look(key).Type != ""; written && w.refused != nil || !written && err == nil && life == h.server.life {
			h.fail("answer", "exec returned %v; written: %t", err, written)
		}
		h.c.soon(h.next)
	}))
}

// wrote judges what a request has written. The stakes are still those from before it.
func (l *lock) wrote(x *execution) {
	if name := x.call.Script.Name; name == "release" || name == "finish" || name == "rename" {
		if st := l.stake(x.call.Args[0]); st.until.After(l.now) {
			st.releasedAt = l.now
		}
	}
	for _, key := range x.changed {
		switch w := l.writes[key]; {
		case w == nil:
		case l.server.look(key).Value[0] != "1":
			l.fail("once", "exec has written %s twice", key)
		case w.refused != nil:
			l.fail("answer", "exec has written %s after it returned %v", key, w.refused)
		case !w.by.stake.until.After(l.now):
			l.fail("exclusion", "exec has written %s without the lock", key)
		}
	}
}

const tokenTail = "-7777-7777-7777-777777777777"

// token is what Transfer returned.
type token struct {
	style
	text    string
	resumed *int
}

func (h *hold) transfer() {
	if !h.exclusive() {
		h.next()
		return
	}
	h.serial++
	t, judge := token{h.style, fmt.Sprintf("%08d%s", h.serial, tokenTail), new(int)}, h.letGo("transfer")
	h.grant.Transfer(t.text, h.between(100*ms, 5*s), func(err error) {
		if judge(err); err == nil {
			// A message that carries it may be delivered twice.
			h.tokens = append(h.tokens, slices.Repeat([]token{t}, pick(h.world, 1, 1, 2))...)
		}
	})
}

func (l *lock) resume(c *client, done func()) {
	t, began := l.tokens[0], l.now
	l.tokens = l.tokens[1:]
	l.log(c.name, "calls resume %s", t.text)
	parked := l.stake(t.object.Transferred(t.text).Owner)
	t.terms.MinHold = pick(l.world, 0, t.terms.MinHold)
	if parked.until.After(l.now) {
		l.minimum = time.Time{} // From here on the lock has the terms of whoever resumes it.
	}
	c.mayCancel(c.engine.Resume(t.object, t.terms, t.text, func(g *engine.Grant, err error) {
		c.answered("resume", began, err)
		c.soon(func() {
			if err != nil {
				if !errors.Is(err, errs.ErrNotHeld) {
					l.tokens = append(l.tokens, t)
				}
				done()
				return
			}
			if *t.resumed++; *t.resumed > 1 && l.lastLost.IsZero() {
				l.fail("once", "token %s was resumed twice", t.text)
			}
			l.begin(c, t.style, g, true, done)
		})
	}))
}
