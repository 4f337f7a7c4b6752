package sim

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rcoord/rcoord/integration/internal/model"
	"github.com/rcoord/rcoord/internal/keys"
	"github.com/rcoord/rcoord/internal/sender"
)

const slotMoving = "TRYAGAIN Multiple keys request during rehashing of slot"

var rejections = []string{
	"LOADING Redis is loading the dataset in memory",
	"BUSY Redis is busy running a script. You can only call SCRIPT KILL or SHUTDOWN NOSAVE.",
	"NOPERM this user has no permissions to access one of the keys used as arguments",
	"ERR unknown command 'evalsha', with args beginning with: ",
}

// server is the Redis, and what befalls it.
type server struct {
	*world
	redis    *model.Redis
	life     int // how many times it has restarted
	process  int // how many times it has restarted or been replaced
	upAt     time.Time
	troubled time.Time // until when

	rejection           string
	refusing, rejecting *event
	expiry              event

	subscriptions []*subscription
	strangers     map[string]int // the subscribers that are no clients of ours, by channel
	changed       []string
	bare          map[string]bool // keys that may lack a TTL for now
	commands      [][]string
}

// execution is one copy of a request, as Redis ran it.
type execution struct {
	client   *client
	call     *sender.Call
	commands [][]string // those that the script called
	changed  []string   // keys
	reply    model.Reply
}

func newServer(w *world, coverage *model.Coverage) *server {
	sv := &server{world: w, redis: model.New(), strangers: map[string]int{}, bare: map[string]bool{}, refusing: &event{}, rejecting: &event{}}
	sv.redis.Coverage, sv.redis.OnPublish, sv.redis.Subscribers = coverage, sv.publish, sv.subscribers
	sv.redis.OnChange = func(key string) {
		if sv.invalidate(key); !slices.Contains(sv.changed, key) {
			sv.changed = append(sv.changed, key)
		}
	}
	sv.redis.Intercept = func(args []string) string {
		sv.commands = append(sv.commands, args)
		return ""
	}
	sv.expiry.Value = sv.expire
	return sv
}

func (sv *server) expire() {
	sv.redis.Expire(sv.now)
	if at, ok := sv.redis.NextExpiry(); ok {
		sv.events.Set(&sv.expiry, at)
	}
}

// look returns a key, whose Type is empty if there is none.
func (sv *server) look(name string) model.Key {
	key, _ := sv.redis.Look(sv.now, name)
	return key
}

// field returns a field of a hash or the score of a member, or "".
func (sv *server) field(key, name string) string {
	values := sv.look(key).Value
	for i := 0; i+1 < len(values); i += 2 {
		if values[i] == name {
			return values[i+1]
		}
	}
	return ""
}

// do runs a command of somebody who does not use rcoord, and whom no fault befalls.
func (sv *server) do(words ...string) model.Reply {
	refusal := sv.redis.Refuse
	sv.redis.Refuse = model.Nothing
	sv.redis.Expire(sv.now)
	sv.changed = nil
	reply := sv.redis.Do(sv.now, words)
	sv.replica.replicate(sv.changed)
	sv.replica.notWaitedFor()
	sv.redis.Refuse = refusal
	sv.log("other", "%v = %v", words, reply)
	if n := sv.nameOf(words[1]); n != nil {
		n.ran(nil)
	}
	sv.expire()
	return reply
}

func (sv *server) nameOf(key string) workload {
	if i := slices.Index(sv.keys, keys.MainOf(key)); i >= 0 && i < len(sv.names) {
		return sv.names[i]
	}
	return nil
}

// run runs a copy of a request. With abortAt, its script fails from that command on.
func (sv *server) run(c *client, call *sender.Call, words []string, abortAt int) *execution {
	if sv.rejection != "" && (sv.rejection != slotMoving || words[2] != "1") {
		return &execution{client: c, call: call, reply: model.Reply{Kind: model.Error, Text: sv.rejection}}
	}
	sv.redis.Expire(sv.now)
	sv.changed, sv.commands = nil, nil
	reply, aborted := sv.redis.DoAborting(sv.now, words, abortAt)
	x := &execution{client: c, call: call, commands: sv.commands, changed: sv.changed, reply: reply}
	if len(x.changed) > 0 {
		sv.replica.mayFailOverAt(call)
	}
	sv.replica.replicate(x.changed)
	if aborted {
		sv.log("redis", "aborts the script at command %d, after %v", abortAt, x.commands[max(len(x.commands)-3, 0):])
		sv.trouble(0)
	}
	if sv.recording {
		sv.log("redis", "%s %s = %v", c.name, describe(call), reply)
	}
	for _, key := range x.changed {
		sv.checkTTL(key, aborted)
	}
	sv.nameOf(call.Keys[0]).ran(x)
	sv.expire()
	return x
}

func (sv *server) permanent(key string) bool {
	n := sv.nameOf(key)
	return n == nil || n.permanent(key)
}

// checkTTL requires that a key has a TTL. The simulator also aborts a script between a write and its
// expiry, which a slot move cannot, since the key is then there. If no copy of the request comes to
// finish the work, the key is given its TTL by hand.
func (sv *server) checkTTL(key string, aborted bool) {
	switch {
	case sv.look(key).TTL != model.NoTTL || sv.permanent(key):
		delete(sv.bare, key)
	case sv.bare[key]:
	case !aborted:
		sv.fail("ttl", "%s has no TTL", key)
	default:
		sv.bare[key] = true
		sv.after(5*s, func() {
			if sv.bare[key] && sv.look(key).TTL == model.NoTTL && !sv.permanent(key) {
				sv.do("PEXPIRE", key, strconv.Itoa(map[bool]int{true: 3_600_000, false: 20_000}[keys.IsSibling(key) && !isQueue(key)]))
			}
			delete(sv.bare, key)
		})
	}
}

func isQueue(key string) bool {
	return strings.HasSuffix(key, "-queue") || strings.HasSuffix(key, "-alive")
}

func (sv *server) verify() {
	for _, key := range sv.redis.Keys(sv.now) {
		if isQueue(key.Name) || key.TTL == model.NoTTL && !sv.permanent(key.Name) {
			sv.fail("leftover", "%+v is still there", key)
		}
	}
}

func (sv *server) trouble(d time.Duration) { sv.troubled = later(sv.troubled, sv.now.Add(d)) }

// die ends the primary's process, and another serves after d. What was on its way to it is lost with its connection.
func (sv *server) die(d time.Duration) {
	sv.trouble(d)
	sv.process++
	sv.upAt = later(sv.upAt, sv.now.Add(d))
	sv.replica.primaryDied()
	for _, c := range sv.clients {
		c.unsubscribe(d)
	}
}

// restart empties the server, which is back after d.
func (sv *server) restart(d time.Duration) {
	sv.log("redis", "restarts empty, and is down for %v", d)
	sv.die(d)
	sv.life++
	sv.redis.Restart()
	sv.replica.empty()
	for _, n := range sv.names {
		n.restarted()
	}
}

func (sv *server) refuse(refusal model.Refusal, d time.Duration) {
	sv.log("redis", "answers writes for %v with %s", d, refusal)
	sv.trouble(d)
	sv.refusing.Remove()
	sv.redis.Refuse, sv.refusing = refusal, sv.after(d, func() { sv.redis.Refuse = model.Nothing })
}

func (sv *server) reject(text string, d time.Duration) {
	sv.log("redis", "answers for %v with %s", d, text)
	sv.trouble(d)
	sv.rejecting.Remove()
	sv.rejection, sv.rejecting = text, sv.after(d, func() { sv.rejection = "" })
}
