package sim

import (
	"errors"
	"fmt"
	"strconv"

	"github.com/rcoord/rcoord/internal/engine"
	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/sender"
	"github.com/rcoord/rcoord/internal/store"
	"github.com/rcoord/rcoord/internal/wait"
)

var _ = register("counter", 3, newCounter)

// counter holds a Counter's value to what its callers were told.
type counter struct {
	base
	object  store.Object
	value   int64
	changes []*change // since Redis last restarted
	changed bool
	intruder
}

// change is by how much one call has changed the value, for all that its caller knows.
type change struct {
	least, most int64
	open        bool    // the caller has no answer yet
	doubtful    bool    // it was open when Redis restarted
	owing       *client // who is to give back what a failed acquire took
}

const anyAmount = 1 << 40

func newCounter(b base) workload {
	k := &counter{base: b, object: store.Object{Kind: store.Counter, Key: b.key}}
	k.intrude(b, "list", "text")
	if b.chance(0.25) {
		b.every(2*s, func() { k.foreign(pick[int64](b.world, -1, 1, 3)) })
	}
	return k
}

// foreign changes the value as Redisson does.
func (k *counter) foreign(n int64) {
	// A move that was aborted is told from the value, which Java's change would falsify.
	if k.present || k.value+n < 0 || k.server.field(metaOf(k.key), "moving") != "" {
		return
	}
	k.changes = append(k.changes, &change{least: n, most: n})
	k.server.do("INCRBY", k.key, strconv.FormatInt(n, 10))
	if target := k.object.ForeignChanges(k.weather.mode); n > 0 {
		k.server.do(map[bool]string{false: "PUBLISH", true: "SPUBLISH"}[target.Kind == store.Shard], target.Name, "1")
	}
}

func (k *counter) begin(least, most int64) *change {
	ch := &change{least: least, most: most, open: true}
	k.changes = append(k.changes, ch)
	return ch
}

func (k *counter) end(ch *change, by int64, err error) {
	ch.open, k.changed = false, true
	switch {
	case errors.Is(err, errs.ErrUnknownOutcome):
	case err != nil && !ch.doubtful:
		ch.least, ch.most = 0, 0
	case !ch.doubtful:
		ch.least, ch.most = by, by
	}
}

func (k *counter) call(c *client, done func()) {
	n, began := 1+k.rng.Int64N(5), k.now
	verb := pick(k.world, "take", "take", "take", "take", "take", "add", "add", "add", "set", "read", pick(k.world, "add", "add", "drain"))
	switch verb {
	case "take":
		ch := k.begin(-n, 0)
		c.acquire(k.object, wait.Terms{Weight: n}, k.patience(), func(_ engine.Acquired, err error) {
			if k.judge(began, err); err != nil {
				ch.owing = c
			}
			k.end(ch, -n, err)
			done()
		})
	case "read":
		c.request("read", k.object.ReadCounter(), func(_ sender.Reply, err error) {
			k.judge(began, err)
			done()
		})
	default:
		ch := k.begin(0, n)
		if verb == "drain" {
			ch.least, ch.most = -anyAmount, 0
		}
		c.request(fmt.Sprint(verb, " ", n), k.object.ChangeCounter(verb, n), func(r sender.Reply, err error) {
			k.judge(began, err)
			k.end(ch, map[string]int64{"add": n, "set": n * r.Number(), "drain": -r.Number()}[verb], err)
			done()
		})
	}
}

func (k *counter) ran(*execution) {
	k.value, k.changed = 0, true
	if key := k.server.look(k.key); key.Type == "string" {
		k.value, _ = strconv.ParseInt(key.Value[0], 10, 64)
	}
}

func (k *counter) restarted() {
	var open []*change
	for _, ch := range k.changes {
		if ch.doubtful = true; ch.open {
			open = append(open, ch)
		}
	}
	k.changes, k.value = open, 0
}

// check requires at all times that nothing is sold twice.
func (k *counter) check() {
	if !k.changed {
		return
	}
	var most int64
	for _, ch := range k.changes {
		most += ch.most
	}
	if k.changed = false; k.value < 0 || k.value > most {
		k.fail("total", "%s is %d, and by what its callers were told at most %d", k.key, k.value, most)
	}
}

func (k *counter) drain() { k.foreign(20) }

func (k *counter) verify() {
	var least int64
	for _, ch := range k.changes {
		// Only a crash, Close or a long outage may keep a failed acquire from giving back.
		if c := ch.owing; c == nil || c.dead || c.closing || k.weather.longest > store.ResendWindow/2 {
			least += ch.least
		}
	}
	if k.value < least {
		k.fail("total", "%s is %d, and by what its callers were told at least %d", k.key, k.value, least)
	}
}

func (k *counter) permanent(key string) bool { return key == k.key }
