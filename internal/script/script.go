// Package script sends Lua scripts to Redis, and deals with what goes wrong on the way.
//
// Every script is safe to run twice, by nature or through [Runner.Once], because a request
// whose reply is lost is sent again: here, and by rueidis itself when ConnLifetime is set.
//
// Every script gets its own name as ARGV[1], which makes MONITOR and SLOWLOG readable, and
// the [Mode] as ARGV[2].
package script

import (
	"context"
	"crypto/sha1" //nolint:gosec // Redis names scripts by SHA-1.
	"encoding/hex"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/rueidis"

	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/task"
)

const (
	// Attempt limits one request. Without it a silent link would hold a call for the 11 s
	// that rueidis takes to notice.
	Attempt = 1500 * time.Millisecond
	// Patience is the time after which a call starts no further attempt.
	Patience = 3 * time.Second
	// Window is how long Redis remembers a request, so that a late copy has no effect.
	// The Lua side has the same figure.
	Window = time.Minute

	// replayAfter is how late a reply must be before rueidis may replay its request unseen.
	replayAfter = time.Second
	// redials is enough attempts to get past every stale shared connection after a restart.
	redials = 6
)

// Script is a named Lua program.
type Script struct {
	name, body, sha string
}

// New joins Lua sources into one script.
func New(name string, sources ...string) *Script {
	body := strings.Join(sources, "\n")
	sum := sha1.Sum([]byte(body)) //nolint:gosec // See the import.
	return &Script{name: name, body: body, sha: hex.EncodeToString(sum[:])}
}

// Call is a script with its input.
type Call struct {
	Script *Script
	Keys   []string
	Args   []string // ARGV[3] onwards
	// Acked makes the call fail unless the Runner's number of replicas has its writes.
	Acked bool
	// Single leaves retrying to the caller.
	Single bool
	// KeyAlone allows a retry with only the first key while the slot is migrating.
	KeyAlone bool

	persistent bool // keep trying to learn an unknown outcome
}

// Reply is a script's answer. Sent and Doubtful are also set when the call failed.
type Reply struct {
	rueidis.RedisMessage
	// Sent is when the first attempt left: the script did not run before then.
	Sent time.Time
	// Doubtful means that a copy of the request may have run, or may yet run, unanswered.
	Doubtful bool
}

// Runner sends the scripts of one client.
type Runner struct {
	rdb  rueidis.Client
	id   string
	ack  Ack
	mode atomic.Uint32 // a Mode, or 0 until it is known

	mu       sync.Mutex
	idle     []string // lanes not in use
	lanes    int
	sequence uint64
}

// NewRunner returns a Runner for the client with the given unique id.
func NewRunner(rdb rueidis.Client, id string, ack Ack) *Runner {
	r := &Runner{rdb: rdb, id: id, ack: ack}
	if rdb.Mode() != rueidis.ClientModeCluster {
		r.mode.Store(uint32(Single))
	}
	return r
}

// Redis returns the client that the scripts are sent through.
func (r *Runner) Redis() rueidis.Client { return r.rdb }

// Run is Do for a caller whose ctx may end at any moment: it then returns at once, which
// rueidis does not while it dials, its queue is full or its connection is synchronous.
func (r *Runner) Run(ctx context.Context, c Call) (Reply, error) {
	sent := time.Now()
	if err := errs.Ended(ctx); err != nil {
		return Reply{Sent: sent}, err
	}
	type outcome struct {
		Reply
		err error
	}
	o, ok := Await(ctx, func() outcome {
		reply, err := r.Do(ctx, c)
		return outcome{reply, err}
	})
	if !ok {
		return Reply{Sent: sent, Doubtful: true}, errs.Unanswered(ctx)
	}
	return o.Reply, o.err
}

// Await returns fn's result, or false as soon as ctx ends; fn then finishes on its own.
func Await[T any](ctx context.Context, fn func() T) (result T, ok bool) {
	if ctx.Done() == nil {
		return fn(), true
	}
	done := make(chan T, 1)
	go func() { done <- fn() }()
	select {
	case result = <-done:
		return result, true
	case <-ctx.Done():
		return result, false
	}
}

// Do runs a script on the calling goroutine, retrying briefly. A failure that waiting could
// cure is an ErrUnavailable.
func (r *Runner) Do(ctx context.Context, c Call) (Reply, error) {
	reply := Reply{Sent: time.Now()}
	for began, tries := reply.Sent, 1; ; began, tries = time.Now(), tries+1 {
		msg, err := r.attempt(ctx, &c)
		if err == nil {
			reply.RedisMessage = msg
			reply.Doubtful = reply.Doubtful || time.Since(began) > replayAfter
			return reply, nil
		}
		fault := classify(err)
		reply.Doubtful = reply.Doubtful || fault == unanswered || fault == unacknowledged || halfDone(err)
		if ctx.Err() != nil {
			return reply, errs.Unanswered(ctx)
		}
		if fault == migrating && c.KeyAlone && len(c.Keys) > 1 {
			c.Keys = c.Keys[:1]
			continue
		}
		retry := fault == migrating || fault == notNow
		if fault == unsent || fault == unanswered {
			retry = tries < redials || c.persistent && reply.Doubtful
		}
		if !retry || c.Single || time.Since(reply.Sent) > Patience {
			return reply, Explain(err)
		}
		if !task.Sleep(ctx, Pause(tries)) {
			return reply, errs.Both(Explain(err), errs.Ended(ctx))
		}
	}
}

// Pause returns how long to wait after so many tries have failed.
func Pause(tries int) time.Duration {
	return min(time.Millisecond<<min(tries-1, 7), 100*time.Millisecond)
}

func (r *Runner) attempt(ctx context.Context, c *Call) (rueidis.RedisMessage, error) {
	mode, err := r.probe(ctx, c.Keys[0])
	if err != nil {
		return rueidis.RedisMessage{}, err
	}
	if c.Acked && r.Acked() {
		return r.attemptAcked(ctx, c, mode)
	}
	ctx, cancel := context.WithTimeout(ctx, Attempt)
	defer cancel()
	msg, err := r.rdb.Do(ctx, c.build(r.rdb.B(), mode, false)).ToMessage()
	if uncached(err) {
		return r.rdb.Do(ctx, c.build(r.rdb.B(), mode, true)).ToMessage()
	}
	return msg, err
}

// build never marks a script read-only, so that SendToReplicas cannot divert it.
func (c *Call) build(b rueidis.Builder, mode Mode, withBody bool) rueidis.Completed {
	n := int64(len(c.Keys))
	if withBody {
		return b.Eval().Script(c.Script.body).Numkeys(n).Key(c.Keys...).Arg(c.Script.name, mode.String()).Arg(c.Args...).Build()
	}
	return b.Evalsha().Sha1(c.Script.sha).Numkeys(n).Key(c.Keys...).Arg(c.Script.name, mode.String()).Arg(c.Args...).Build()
}

func uncached(err error) bool {
	refusal, ok := errors.AsType[*rueidis.RedisError](err)
	return ok && refusal.IsNoScript()
}
