package store

import (
	"cmp"
	"strconv"
	"strings"
	"time"
)

// HandOffTTL is how long a grant waits to be taken up, and how long a heartbeat keeps a client
// alive. queue.lua has the same figure.
const HandOffTTL = 3 * time.Second

// Verb is what a step does with a ticket; see step.lua.
type Verb string

// The verbs.
const (
	Leave          Verb = "l"
	LeaveTombstone Verb = "b"
	Tombstone      Verb = "m"
	Check          Verb = "c"
	Join           Verb = "j"
	Rejoin         Verb = "r"
	Try            Verb = "t"
)

// Move is one ticket's part in a step.
type Move struct {
	Verb      Verb
	Owner     string
	TTL       time.Duration
	Weight    int64
	Condition Condition
}

// Condition is what some kinds need to know of a ticket besides its weight. At most one field is set.
type Condition struct {
	Limit       int64 // of a semaphore, as the caller knows it
	Round       int64 // of a latch: the one whose end the caller waits for
	SkipOutcome int64 // of a Once: the SharedRun.Outcome that the caller came too late for
}

// argument returns the field that is set. A script knows by its kind which one that is.
func (c Condition) argument() string { return itoa(cmp.Or(c.Limit, c.Round, c.SkipOutcome)) }

// Status is where a ticket stands.
type Status int

// The statuses.
const (
	Granted Status = iota
	Queued
	Busy  // not admitted, and not in the queue either
	Gone  // no longer in the queue
	Again // not decided, within the work that one script may do
	Rejected
	Shared // another caller has run the Once
)

// Answer is a step's reply for one ticket.
type Answer struct {
	Status Status
	TTL    time.Duration // if Granted
	Err    error         // if Rejected
	Run    *SharedRun    // if Shared
}

// Outcome is a step's reply.
type Outcome struct {
	Clock    int64         // the server's, in microseconds
	Change   time.Duration // until things change by themselves; negative if they will not
	Foreign  bool          // what is in the way sends no grant,
	Endless  bool          // and has no TTL,
	Watch    bool          // and this client is the one to watch it
	Yielding bool          // the name is free, but left to foreign waiters for a moment
	Answers  []Answer      // for each Check, Join, Rejoin and Try
}

// Step sends a client's moves.
func (o Object) Step(moves ...Move) Request {
	args := make([]string, 0, 5*len(moves))
	leaves := false
	for _, m := range moves {
		leaves = leaves || m.Verb == Leave || m.Verb == LeaveTombstone
		args = append(args, string(m.Verb), m.Owner, millis(m.TTL), itoa(m.Weight), m.Condition.argument())
	}
	// No lease would bring back the units of a leave that a failover undoes.
	return Request{Script: o.step, Keys: o.keys(), Args: args, Inbox: true, Acked: o.Spends && leaves}
}

// Outcome reads the reply to a Step that asked about so many tickets.
func (v Value) Outcome(asked int) (Outcome, error) {
	f := v.Items
	switch {
	case f == nil && !v.IsText && asked == 1:
		return Outcome{Answers: []Answer{{Status: Granted, TTL: v.Millis()}}}, nil
	case len(f) != 4+asked:
		return Outcome{}, v.unexpected("step")
	}
	out := Outcome{
		Clock: f[0].Int, Change: f[1].Millis(), Foreign: f[2].Int > 0, Endless: f[2].Int == 2,
		Watch: f[3].Int == 1, Yielding: f[3].Int == 2, Answers: make([]Answer, asked),
	}
	var lastText Answer // "SAME" repeats it
	for i, item := range f[4:] {
		switch {
		case item.IsText:
			if item.Text != "SAME" || lastText == (Answer{}) {
				lastText = textAnswer(item.Text)
			}
			out.Answers[i] = lastText
		case item.Int < 0:
			out.Answers[i].Status = Status(-item.Int)
		default:
			out.Answers[i].TTL = item.Millis()
		}
	}
	return out, nil
}

// textAnswer reads an answer that a step gave as text.
func textAnswer(text string) Answer {
	if run := parseSharedRun(text); run != nil {
		return Answer{Status: Shared, Run: run}
	}
	return Answer{Status: Rejected, Err: Refusal(text)}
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
