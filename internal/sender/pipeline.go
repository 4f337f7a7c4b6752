package sender

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/redis/rueidis"

	"github.com/rcoord/rcoord/internal/rediserr"
	"github.com/rcoord/rcoord/internal/store"
	"github.com/rcoord/rcoord/internal/task"
	"github.com/rcoord/rcoord/internal/topology"
)

// replayAfter is how late a reply must be before rueidis, with ConnLifetime, may have sent its
// request again on another shared connection.
const replayAfter = time.Second

// waitLimit is the limit that rueidis gives a command by default. It gives none to a WAIT.
const waitLimit = 10 * time.Second

// pipeline is the attempts that one goroutine sends together. It is used again and again.
type pipeline struct {
	lane           *lane
	wire           *wire
	sent           time.Time
	patience       time.Duration
	probe          bool // a call has only one try, and the server may have died or been deposed unnoticed
	requirePrimary bool // as the lane's hadPrimary
	starved        bool // the lane is waiting for a connection, so the pool may have none for a WAIT either
	attempts       []attempt
	cmds           []rueidis.Completed
	results        []result
	wait           Wait            // on a lane that waits for replicas
	waited         *rediserr.Fault // what came of that; nil if it was not sent

	// These are nil where rueidis bounds the exchange: on the lane's own connection, without WAIT.
	ctx     context.Context
	abandon context.CancelFunc
}

// attempt is one copy of a call's request, and what came of it.
type attempt struct {
	call             *Call
	keys             []string
	withBody, asking bool
	repeated         bool // a later copy has taken its place; set during the I/O, under the lock

	reply rueidis.RedisMessage
	fault rediserr.Fault // its Err is nil if there was none
}

// load takes calls from the lane. Renewals and releases go first, but never take every place.
func (p *pipeline) load(now time.Time) {
	l, size := p.lane, batch
	p.wire, p.sent, p.patience, p.probe, p.requirePrimary = l.wire, now, math.MaxInt64, false, l.hadPrimary
	if l.acked {
		size = ackedBatch
		p.wait = l.waitAt(l.addr, now)
	}
	p.ctx = nil
	p.abandon = nil
	if l.acked || p.wire == l.shared {
		p.ctx, p.abandon = context.WithCancel(l.tasks.Context())
	}
	l.board()
	for len(p.attempts) < size && l.waiting() > 0 {
		queue := &l.urgent
		if queue.Len() == 0 || l.normal.Len() > 0 && len(p.attempts) >= size*3/4 {
			queue = &l.normal
		}
		c := queue.Pop()
		if c.Attempt(now); !slices.Contains(l.loaded, c.Script) {
			// NOSCRIPT costs a round trip, which a slow link or a WAIT makes dear.
			c.withBody, l.loaded = true, append(l.loaded, c.Script)
		}
		p.attempts = append(p.attempts, attempt{call: c, keys: c.Keys, withBody: c.withBody, asking: c.asking})
		p.probe = p.probe || !c.Repeatable() && (p.wire != l.shared || p.requirePrimary) && now.Sub(p.wire.checked) > silence
		p.patience = min(p.patience, l.patience(c, now))
	}
	p.wire.flights = append(p.wire.flights, p)
}

func (p *pipeline) wanted() bool {
	for i := range p.attempts {
		if !p.attempts[i].call.over {
			return true
		}
	}
	return false
}

// shouldAbandon reports whether the pipeline should be abandoned. A silent WAIT would keep its place and
// its connection for ever. A copy that is still waiting for a pooled connection could leave when
// Redis no longer remembers its call.
func (p *pipeline) shouldAbandon(now time.Time) bool {
	l, age := p.lane, now.Sub(p.sent)
	if l.acked && age > p.wait.Limit() {
		return true
	}
	if p.wire != l.shared || age <= store.Window/2 {
		return false
	}
	for i := range p.attempts {
		if p.attempts[i].call.over {
			return true
		}
	}
	return false
}

// repeat has the calls of a pipeline that is overdue sent again, if there is a better way now.
func (p *pipeline) repeat(now time.Time) {
	l := p.lane
	for i := range p.attempts {
		a := &p.attempts[i]
		c := a.call
		if a.repeated || c.over || !c.Repeatable() {
			continue
		}
		if r, _ := l.routeOf(c, now); p.wire != l.wire || r != l.route {
			a.repeated = true
			l.enqueue(c, now)
		}
	}
}

// send makes the attempts, and tells the calls that have ended.
func (p *pipeline) send() {
	ctx := context.Background()
	if p.ctx != nil {
		ctx = p.ctx
		defer p.abandon()
	}
	p.exchange(ctx)
	l := p.lane
	l.mu.Lock()
	now := time.Now()
	p.wire.flights = slices.DeleteFunc(p.wire.flights, func(other *pipeline) bool { return other == p })
	p.judgeWire(now)
	p.pingAfterWait()
	p.reportWait(now)
	for i := range p.attempts {
		p.finishAttempt(&p.attempts[i], now)
	}
	l.wake(now)
	l.mu.Unlock()
	tell(p.results)
	clear(p.attempts)
	clear(p.results)
	p.attempts, p.results, p.cmds = p.attempts[:0], p.results[:0], p.cmds[:0]
}

// reportWait tells the watch what came of the WAIT. A connection that the lane has left may lead to
// another server.
func (p *pipeline) reportWait(now time.Time) {
	l := p.lane
	if w := l.watches[l.addr]; w != nil && p.waited != nil && p.wire == l.wire {
		w.heard(p.sent, now, *p.waited)
	}
	p.waited = nil
}

// pingAfterWait sends a PING after an answered WAIT, if a pipeline is behind that. Valkey 9 does not finish
// a command that came in two pieces while it was blocked until more bytes arrive (valkey-io/valkey#4531).
func (p *pipeline) pingAfterWait() {
	if l, w := p.lane, p.wire; l.acked && w != l.shared && len(w.flights) > 0 {
		ctx := w.flights[0].ctx
		l.tasks.Go(func() { w.conn.DoMulti(ctx, l.rdb.B().Ping().Build()) })
	}
}

// abandonable returns when ctx ends, which rueidis with DisableAutoPipelining does not.
type abandonable struct{ topology.Doer }

func (a abandonable) DoMulti(ctx context.Context, cmds ...rueidis.Completed) []rueidis.RedisResult {
	if results, ok := task.Await(ctx, func() []rueidis.RedisResult { return a.Doer.DoMulti(ctx, cmds...) }); ok {
		return results
	}
	return slices.Repeat([]rueidis.RedisResult{rueidis.NewErrorResult(ctx.Err())}, len(cmds))
}

// exchange does the I/O.
func (p *pipeline) exchange(ctx context.Context) {
	l := p.lane
	via, direct := topology.Doer(p.wire.conn), true
	if p.wire.conn == nil {
		// rueidis follows redirects, and learns of new nodes by them. But it would keep the old
		// node's answer to WAIT.
		node := l.node()
		if a := &p.attempts[0]; node == nil && l.acked && a.asking {
			l.introduce(ctx, a.keys[0]) // No map lists a primary that has yet to get its first slot.
			node = l.node()
		}
		if direct = node != nil; !direct && l.acked {
			p.fail(rediserr.Fault{Cause: rediserr.NotNow, Err: topology.ErrNoPrimary})
			return
		} else if !direct {
			node = l.rdb
		}
		if via = node; l.acked {
			via = abandonable{node}
		}
	}
	mode, err := l.learnMode(ctx, via, p.attempts[0].keys[0])
	if err == nil && p.probe {
		// A replica takes PUBLISH, and tells only its own subscribers.
		var replica bool
		if replica, err = topology.IsReplica(ctx, l.rdb.B(), via); replica && p.requirePrimary {
			p.fail(rediserr.Fault{Cause: rediserr.Deposed, Err: topology.ErrDeposed})
			return
		}
	}
	if err != nil {
		f := rediserr.Classify(err)
		f.MaybeRan = false
		p.fail(f)
		return
	}
	b := l.rdb.B()
	for i := range p.attempts {
		if p.attempts[i].asking && direct {
			p.cmds = append(p.cmds, b.Asking().Build())
		}
		p.cmds = append(p.cmds, l.build(b, &p.attempts[i], mode))
	}
	var results []rueidis.RedisResult
	var unacked rediserr.Fault
	if l.acked {
		results, unacked = p.sendAndWait(ctx, via)
		p.waited = &unacked
	} else {
		results = via.DoMulti(ctx, p.cmds...)
	}
	for i := range p.attempts {
		a := &p.attempts[i]
		if a.asking && direct {
			results = results[1:]
		}
		a.reply, err = results[0].ToMessage()
		if results, a.fault = results[1:], unacked; err != nil && !rueidis.IsRedisNil(err) {
			a.fault = rediserr.Classify(err).SentBy(l.addr)
		}
		if a.call.watch != nil && a.fault.Err != nil && a.fault.RefusesCommand() {
			a.fault = rediserr.Fault{} // To an inquiry that is an answer, and says nothing against the connection.
		}
		if a.fault.Cause == rediserr.Unanswered {
			p.cmds = nil // rueidis may still be reading them.
		}
	}
	p.explainMissingCommands(ctx, via)
}

// sendAndWait sends the commands with a WAIT, and also returns what came of that.
func (p *pipeline) sendAndWait(ctx context.Context, via topology.Doer) ([]rueidis.RedisResult, rediserr.Fault) {
	b := p.lane.rdb.B()
	ownConnection := p.wire.conn != nil
	switch {
	case ownConnection:
		p.cmds = append(p.cmds, p.wait.Command(b))
	case p.starved && p.lane.canShare():
		p.cmds = append(p.cmds, p.wait.sharedCommand(b))
	default:
		p.cmds = append(p.cmds, p.wait.onlyCommand(b))
	}
	results := via.DoMulti(ctx, p.cmds...)
	answer := results[len(results)-1]
	if !ownConnection {
		return results, p.wait.judge(answer)
	}
	return results, p.wait.Finish(b, answer, func(wait rueidis.Completed) rueidis.RedisResult { return via.DoMulti(ctx, wait)[0] })
}

func (p *pipeline) fail(f rediserr.Fault) {
	for i := range p.attempts {
		p.attempts[i].fault = f
	}
}

// learnMode returns how messages travel. On a Cluster the first pipeline asks its own node.
func (s *Sender) learnMode(ctx context.Context, via topology.Doer, key string) (store.Mode, error) {
	if s.mode.Load() != nil || s.rdb.Mode() != rueidis.ClientModeCluster {
		return s.Mode(), nil
	}
	mode := store.Sharded
	if err := via.DoMulti(ctx, s.rdb.B().Arbitrary("PUBSUB", "SHARDNUMSUB").Build().SetSlot(key))[0].Error(); err != nil {
		if rediserr.Classify(err).Outage() {
			return "", err
		}
		mode = store.Broadcast
	}
	s.mode.CompareAndSwap(nil, &mode)
	return s.Mode(), nil
}

// build never marks a command read-only, so that SendToReplicas cannot divert it.
func (s *Sender) build(b rueidis.Builder, a *attempt, mode store.Mode) rueidis.Completed {
	c, n := a.call, int64(len(a.keys))
	if c.Script == nil {
		return b.Arbitrary(c.Args...).Build().SetSlot(a.keys[0])
	}
	head := append(make([]string, 0, 3), c.Script.Name, string(mode))
	if c.Inbox && mode == store.Single {
		head = append(head, s.inbox)
	} else if c.Inbox {
		head = append(head, s.config.inbox(mode, a.keys[0]))
	}
	if a.withBody {
		return b.Eval().Script(c.Script.Body).Numkeys(n).Key(a.keys...).Arg(head...).Arg(c.Args...).Build()
	}
	return b.Evalsha().Sha1(c.Script.SHA).Numkeys(n).Key(a.keys...).Arg(head...).Arg(c.Args...).Build()
}

// judgeWire leaves a connection that is broken or leads to a replica, and pauses a lane whose
// server can do nothing at all.
func (p *pipeline) judgeWire(now time.Time) {
	l, broken, useless := p.lane, false, true
	for i := range p.attempts {
		f := &p.attempts[i].fault
		gone := f.Cause == rediserr.Unsent || f.Cause == rediserr.Unanswered || f.Cause == rediserr.Deposed || f.Cause == rediserr.Denied && f.DeniesEveryKey
		gone = gone || f.Cause == rediserr.Redirected && !f.Asking && f.Node == l.addr // The address has passed to another server.
		broken, useless = broken || gone, useless && (gone || f.Cause == rediserr.NotNow)
		if gone || f.Cause == rediserr.Redirected && !f.Asking || f.Cause == rediserr.NotNow {
			l.slots.Refresh()
		}
	}
	if p.probe && !broken {
		p.wire.checked = p.sent
	}
	if p.wire.heard = now; p.wire != l.wire {
		return
	}
	if broken && p.wire != l.shared {
		l.replace(l.shared)
	}
	if !useless {
		l.failures = 0
		l.silences = 0
		if now.Sub(p.sent) > silence && !l.acked {
			l.silences = 1 // The link is slow.
		}
	} else if !now.Before(l.resumeAt) {
		l.failures++
		l.resumeAt = now.Add(Pause(l.failures))
		l.sweepBy(l.resumeAt)
	}
}

// finishAttempt ends an attempt's call, or has it tried again.
func (p *pipeline) finishAttempt(a *attempt, now time.Time) {
	l, c, f := p.lane, a.call, a.fault
	if c.over {
		return
	}
	c.maybeRan = c.maybeRan || p.wire == l.shared && now.Sub(p.sent) > replayAfter
	if f.Err == nil {
		c.end()
		reply := c.Answered(value(&a.reply, true))
		reply.Raw, reply.Mode = a.reply, l.Mode()
		l.worked = l.worked || c.watch == nil
		p.results = append(p.results, result{call: c, reply: reply})
		return
	}
	if c.Failed(f); a.repeated {
		return
	}
	if f.Cause == rediserr.Shortfall && c.watch == nil {
		if _, need := l.routeOf(c, now); need != Needed || l.config.Ack.partlyMet(f) {
			c.trouble = f.Explain()
			l.enqueue(c, now) // A replica has gone meanwhile, or may have.
			return
		}
	}
	switch pause, again := c.Retry(now, l.markAuthTransient(f)); {
	case !again:
		p.results = append(p.results, giveUp(c))
	case pause == 0:
		l.enqueue(c, now)
	default:
		l.pause(c, now.Add(pause))
	}
}

func value(m *rueidis.RedisMessage, outermost bool) (v store.Value) {
	switch {
	case m.IsInt64():
		v.Int, _ = m.ToInt64()
	case m.IsString():
		v.Text, _ = m.ToString()
		v.IsText = true
	case m.IsArray() && outermost:
		items, _ := m.ToArray()
		v.Items = make([]store.Value, len(items))
		for i := range items {
			v.Items[i] = value(&items[i], false)
		}
	}
	return v
}
