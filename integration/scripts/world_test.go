package scripts_test

import (
	_ "embed"
	"encoding/json"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/rueidis"
	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord/integration/internal/harness"
)

//go:embed testdata/model.lua
var model string

// epoch is when virtual time starts, in microseconds.
const epoch = 1_800_000_000_000_000

// settings are the conditions under which testdata/model.lua runs a script.
type settings struct {
	Clock       int64 `json:",string"`
	AbortAt     int   // the first command that fails, from 1; all later ones do too
	Subscribers int   // on Redisson's channels
	Ticking     bool  // the millisecond ends during each command, so that an expiry of 1 ms deletes
	Moving      bool  // the slot is moving, so that a deleted key cannot be touched again
	Sharded     bool
	General     bool // no fast paths
}

// world is a server of one test's own.
type world struct {
	settings
	t      *testing.T
	env    *harness.Env
	loaded map[program]string
}

type program struct {
	kind           *kind
	script         string
	fast, modelled bool
}

type result struct {
	reply             string
	commands, members int
	messages, state   []string
}

func newWorld(t *testing.T) *world {
	t.Parallel()
	env := harness.Private(t, harness.Spec{Topology: harness.Standalone})
	return &world{settings: settings{Clock: epoch}, t: t, env: env, loaded: map[program]string{}}
}

func (w *world) reset() {
	w.env.Do("FLUSHALL")
	w.settings = settings{Clock: epoch}
}

func (w *world) wait(d time.Duration) { w.Clock += d.Microseconds() }

func (w *world) send(r request, modelled bool) (rueidis.RedisMessage, error) {
	rdb, p := w.env.Redis(), program{r.kind, r.script, !w.General, modelled}
	if w.loaded[p] == "" {
		source := r.source(w.t, p.fast)
		if modelled {
			source = "local function script(redis, KEYS, ARGV)\n" + source + "\nend\n" + model
		}
		sha, err := rdb.Do(w.t.Context(), rdb.B().ScriptLoad().Script(source).Build()).ToString()
		require.NoError(w.t, err)
		w.loaded[p] = sha
	}
	args := []string{"script", "p"}
	if w.Sharded {
		args[1] = "s"
	}
	if modelled {
		text, err := json.Marshal(w.settings)
		require.NoError(w.t, err)
		args = append([]string{string(text)}, args...)
	}
	cmd := rdb.B().Evalsha().Sha1(w.loaded[p]).Numkeys(int64(len(r.keys))).Key(r.keys...).Arg(args...).Arg(r.args...)
	return rdb.Do(w.t.Context(), cmd.Build()).ToMessage()
}

// run runs a request in virtual time.
func (w *world) run(r request) result {
	w.t.Helper()
	reply, err := w.send(r, true)
	require.NoError(w.t, err, r)
	fields, err := reply.ToArray()
	require.NoError(w.t, err)
	text, _ := fields[0].ToString()
	commands, _ := fields[1].ToInt64()
	members, _ := fields[2].ToInt64()
	messages, _ := fields[3].AsStrSlice()
	state, _ := fields[4].AsStrSlice()
	if r.script == "step" && !strings.ContainsAny(text, "[ ") {
		text = "[" + strconv.FormatInt(w.Clock, 10) + "|-1|0|0|" + text + "]" // The fast path's bare TTL.
	}
	return result{text, int(commands), int(members), messages, state}
}

// do runs requests a millisecond apart, none of which may fail, and returns the last result.
func (w *world) do(requests ...request) (last result) {
	w.t.Helper()
	for _, r := range requests {
		w.wait(time.Millisecond)
		last = w.run(r)
		require.False(w.t, strings.HasPrefix(last.reply, "error"), "%v: %s", r, last.reply)
	}
	return last
}

// abort runs a request that fails from its nth command on.
func (w *world) abort(r request, n int) result {
	w.AbortAt = n
	defer func() { w.AbortAt = 0 }()
	return w.run(r)
}

// save keeps a copy of all the keys, and returns the function that goes back to it.
func (w *world) save() (restore func()) {
	const copyKeys = `
		for _, key in ipairs(redis.call('KEYS', ARGV[4] .. '[Kd]*')) do redis.call('DEL', key) end
		for _, key in ipairs(redis.call('KEYS', ARGV[3] .. '[Kd]*')) do
			redis.call('COPY', key, ARGV[4] .. string.sub(key, #ARGV[3] + 1))
		end
		return 0`
	move := func(from, to string) {
		_, err := w.send(request{script: copyKeys, args: []string{from, to}}, false)
		require.NoError(w.t, err)
	}
	move("", "saved:")
	before := w.settings
	return func() {
		move("saved:", "")
		w.settings = before
	}
}

// The places in a step's reply.
const (
	nextChange = 1 + iota
	inTheWay
	watch
	firstAnswer
)

// The answers of a step.
const (
	queued = "-1"
	busy   = "-2"
	gone   = "-3"
	again  = "-4"
)

func (r result) field(i int) string { return strings.Split(strings.Trim(r.reply, "[]"), "|")[i] }

// line returns what the state says about a key, or "".
func (r result) line(key string) string {
	for _, line := range r.state {
		if rest, ok := strings.CutPrefix(line, key+" "); ok {
			return rest
		}
	}
	return ""
}

// told returns the details of the messages with a verb that a ticket was sent.
func (r result) told(t ticket, verb string) (details []string) {
	for _, message := range r.messages {
		if rest, ok := strings.CutPrefix(message, t.inbox()[1:]+" "+verb+" "+strconv.Itoa(t.number)+" "); ok {
			details = append(details, rest)
		}
	}
	return details
}
