package store

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/rcoord/rcoord/internal/script"
)

// ClaimTTL is how long a grant waits to be taken up, and how long a heartbeat keeps a client
// alive. queue.lua has the same figure.
const ClaimTTL = 3 * time.Second

// Verb is what a step does with a ticket; see step.lua.
type Verb string

// The verbs.
const (
	Leave Verb = "l"
	Bury  Verb = "b"
	Check Verb = "c"
	Join  Verb = "j"
	Try   Verb = "t"
)

// Move is one ticket's part in a step.
type Move struct {
	Verb   Verb
	Owner  string
	TTL    time.Duration
	Weight int64
	Terms  int64 // a semaphore's limit, or a latch's round
}

// Status is where a ticket stands.
type Status int

// The statuses.
const (
	Granted Status = iota
	Queued
	Busy // not admitted, and not in the queue either
	Gone // no longer in the queue
	Rejected
)

// Answer is a step's reply for one ticket.
type Answer struct {
	Status Status
	TTL    time.Duration // if Granted
	Err    error         // if Rejected
}

// Outcome is a step's reply. Sent and Doubtful are also set when the step failed.
type Outcome struct {
	Sent     time.Time
	Doubtful bool
	Clock    int64         // the server's, in microseconds
	Wake     time.Duration // until things change by themselves; negative if they will not
	Stranger bool          // what is in the way sends no grant,
	Endless  bool          // and has no TTL,
	Watch    bool          // and this client is the one to watch it
	Answers  []Answer      // for each Check, Join and Try
}

// Step sends a client's moves. inbox is the channel for its grants.
func (o Object) Step(ctx context.Context, mode script.Mode, inbox string, moves []Move) (Outcome, error) {
	args := append(make([]string, 0, 1+5*len(moves)), mode.String()+inbox)
	for _, m := range moves {
		args = append(args, string(m.Verb), m.Owner, millis(m.TTL), itoa(m.Weight), itoa(m.Terms))
	}
	reply, err := o.runner.Do(ctx, script.Call{Script: o.step, Keys: o.keys(), Args: args})
	out := Outcome{Sent: reply.Sent, Doubtful: reply.Doubtful}
	if err != nil {
		return out, err
	}
	if reply.IsInt64() {
		ms, err := reply.ToInt64()
		out.Answers = []Answer{{Status: Granted, TTL: time.Duration(ms) * time.Millisecond}}
		return out, err
	}
	values, err := reply.ToArray()
	if err != nil || len(values) < 4 {
		return out, fmt.Errorf("unexpected reply to a step: %s", reply.String())
	}
	at := func(i int) int64 {
		n, _ := values[i].ToInt64()
		return n
	}
	out.Clock, out.Wake = at(0), time.Duration(at(1))*time.Millisecond
	out.Stranger, out.Endless, out.Watch = at(2) > 0, at(2) == 2, at(3) == 1
	out.Answers = make([]Answer, len(values)-4)
	for i := range out.Answers {
		switch value := &values[4+i]; {
		case value.IsString():
			reason, _ := value.ToString()
			out.Answers[i] = Answer{Status: Rejected, Err: script.Refusal(reason)}
		case at(4+i) < 0:
			out.Answers[i].Status = Status(-at(4 + i))
		default:
			out.Answers[i].TTL = time.Duration(at(4+i)) * time.Millisecond
		}
	}
	return out, nil
}

// News is a message in an inbox: a grant of TTL made at Clock, or a call to look after TTL.
type News struct {
	Grant  bool
	Ticket uint64
	TTL    time.Duration
	Clock  int64
}

// ParseNews reports false for a message that none of our scripts sent.
func ParseNews(payload string) (news News, ok bool) {
	verb, rest, _ := strings.Cut(payload, " ")
	ticket, rest, _ := strings.Cut(rest, " ")
	ttl, clock, _ := strings.Cut(rest, " ")
	number, err1 := strconv.ParseUint(ticket, 10, 64)
	ms, err2 := strconv.ParseUint(ttl, 10, 32)
	news = News{Grant: verb == "g", Ticket: number, TTL: time.Duration(ms) * time.Millisecond}
	if err1 != nil || err2 != nil || !news.Grant {
		return news, err1 == nil && err2 == nil && verb == "w"
	}
	news.Clock, err1 = strconv.ParseInt(clock, 10, 64)
	return news, err1 == nil
}
