package sim

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rcoord/rcoord/internal/engine"
	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/sender"
	"github.com/rcoord/rcoord/internal/store"
	"github.com/rcoord/rcoord/internal/wait"
)

var _ = register("latch", 2, newLatch)

// latch requires that waiters are let go only by a count of zero, and that each call counts once.
type latch struct {
	base
	object   store.Object
	ttl      time.Duration
	zeroAt   time.Time
	undoneAt time.Time         // when a promotion last lost writes
	counts   map[string]*count // by an extra argument, which the script ignores
	counted  []string          // the participants of this round
	intruder
}

// count is a call that sets or lowers the count.
type count struct {
	life, writes int
	refused      bool // its caller was told that it did nothing
	succeeded    bool // or that it made its change
}

func newLatch(b base) workload {
	l := &latch{base: b, object: store.Object{Kind: store.Latch, Key: b.key}, ttl: pick(b.world, 0, 0, 500*ms, 4*s), counts: map[string]*count{}}
	l.intrude(b, "list", "text")
	if b.chance(0.25) {
		b.every(3*s, l.foreign)
	}
	return l
}

// foreign does as Redisson does.
func (l *latch) foreign() {
	switch key := l.server.look(l.key); {
	case l.present:
	case key.Type == "":
		l.counted = nil
		l.server.do("SET", l.key, "2")
	case l.chance(0.3) || l.server.do("DECRBY", l.key, "1").Int <= 0:
		l.server.do("DEL", l.key)
	}
}

func (l *latch) call(c *client, done func()) {
	verb := pick(l.world, "wait", "wait", "wait", "set", "set", "set", "down", "down", "done", "done", pick(l.world, "abort", "delete"))
	if verb == "wait" {
		l.wait(c, done)
		return
	}
	operand := map[string]string{"set": pick(l.world, "1", "2", "3"), "done": pick(l.world, "p", "q", "r"), "abort": "reason"}[verb]
	r, began, n := l.object.ChangeLatch(verb, operand, l.ttl), l.now, &count{life: l.server.life}
	id := strconv.Itoa(len(l.counts))
	r.Args, l.counts[id] = append(r.Args, id), n
	c.request(fmt.Sprint(verb, " ", operand), r, func(r sender.Reply, err error) {
		l.judge(began, err)
		effect, _, _ := r.LatchChange()
		n.succeeded = err == nil && effect == store.LatchChanged
		n.refused = err == nil && effect != store.LatchChanged || err != nil && !errors.Is(err, errs.ErrUnknownOutcome)
		if counts := verb != "abort" && verb != "delete"; counts && n.life == l.server.life && (n.refused && n.writes > 0 || err == nil && effect == store.LatchChanged && n.writes == 0) {
			l.fail("answer", "%s was told %d, %v of a %s that wrote %d times", c.name, effect, err, verb, n.writes)
		}
		done()
	})
}

func (l *latch) wait(c *client, done func()) {
	began := l.now
	c.request("read", l.object.ReadLatch(0), func(r sender.Reply, err error) {
		l.judge(began, err)
		round, _ := r.Round()
		if err != nil || round.Number == 0 || round.Outcome != "" {
			done()
			return
		}
		c.acquire(l.object, wait.Terms{Sharing: wait.Together, Condition: store.Condition{Round: round.Number}}, engine.Forever, func(_ engine.Acquired, err error) {
			if l.judge(began, err); err == nil && l.zeroAt.Before(began) {
				l.fail("answer", "%s was let go, but %s has not reached zero", c.name, l.key)
			}
			if _, ended := errors.AsType[store.ReasonError](err); !ended {
				done()
				return
			}
			c.request("read", l.object.ReadLatch(round.Number), func(r sender.Reply, err error) {
				if again, _ := r.Round(); err == nil && again.Outcome == "" && l.undoneAt.Before(began) {
					l.fail("answer", "%s was told that round %d had ended, but it runs", c.name, round.Number)
				}
				done()
			})
		})
	})
}

func (l *latch) ran(x *execution) {
	if x == nil || x.call.Script.Name != "latch" {
		return
	}
	args := x.call.Args
	for _, words := range x.commands {
		if words[0] != "MSET" || !slices.Contains(x.changed, l.key) {
			continue
		}
		n := l.counts[args[len(args)-1]]
		n.undoable(l)
		if n.writes++; n.life == l.server.life && (n.writes > 1 || n.refused) {
			l.fail("once", "%s has written %d times; its caller was told that it did not: %t", describe(x.call), n.writes, n.refused)
		}
		if words[2] == "0" {
			l.zeroAt = l.now
		}
		if args[1] == "set" {
			l.counted = nil
		} else if args[1] == "done" && slices.Contains(l.counted, args[2]) {
			l.fail("once", "participant %s has counted twice, after %s", args[2], strings.Join(l.counted, " "))
		} else if args[1] == "done" {
			l.counted = append(l.counted, args[2])
		}
	}
}

func (l *latch) drain() {
	if !l.present {
		l.server.do("DEL", l.key)
	}
}

func (l *latch) permanent(key string) bool { return key == l.key }
