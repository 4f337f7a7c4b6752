package wait_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/store"
	"github.com/rcoord/rcoord/internal/wait"
)

const ttl = 30 * time.Second

var (
	start    = time.Unix(1000, 0)
	sharings = map[string]wait.Sharing{"alone": wait.Alone, "trying": wait.Alone, "in-turns": wait.InTurns, "together": wait.Together}
	statuses = map[string]store.Status{"granted": store.Granted, "queued": store.Queued, "busy": store.Busy, "gone": store.Gone, "again": store.Again}
	verbs    = map[store.Verb]string{
		store.Join: "join", store.Rejoin: "rejoin", store.Try: "try", store.Check: "check",
		store.Leave: "leave", store.LeaveTombstone: "leave+tombstone", store.Tombstone: "tombstone",
	}
)

// player gives a Queue the events of a transcript, and writes down what it does.
type player struct {
	t               *testing.T
	client          *wait.Client
	queue           wait.Queue
	callers         map[string]*caller
	now, sent, next time.Time
	lines           []string
}

type caller struct {
	wait.Waiter
	name   string
	player *player
}

func (c *caller) Served(time.Time) {
	if c.Err == nil {
		line := fmt.Sprintf("%s has %d, for %v from %d", c.name, c.Ticket.Number, c.Validity.TTL, c.Validity.Since.Sub(start).Milliseconds())
		if c.JoinMayArriveLate {
			line += ", unsettled"
		}
		c.player.say("> %s", line)
		return
	}
	var kinds []string
	for name, kind := range map[string]error{
		"busy": errs.ErrNotAcquired, "unavailable": errs.ErrUnavailable, "unknown": errs.ErrUnknownOutcome, "cancelled": context.Canceled,
	} {
		if errors.Is(c.Err, kind) {
			kinds = append(kinds, name)
		}
	}
	slices.Sort(kinds)
	c.player.say("> %s fails: %s", c.name, strings.Join(kinds, " "))
}

// play checks a transcript. Each line has the time in milliseconds, and then an event, or after ">" what the queue does.
func play(t *testing.T, kind *store.Kind, transcript string) {
	p := &player{t: t, client: wait.NewClient("id", "label"), callers: map[string]*caller{}}
	p.queue.Init(p.client, store.Object{Kind: kind, Key: "name"})
	var want []string
	for line := range strings.Lines(strings.TrimSpace(transcript)) {
		words := strings.Fields(line)
		if want = append(want, strings.Join(words, " ")); words[1] == ">" {
			continue
		}
		at := start.Add(p.millis(words[0]))
		for words[1] != "resume" && !p.next.IsZero() && !p.next.After(at) {
			p.now = p.next
			p.advance()
		}
		p.now = at
		p.say("%s", strings.Join(words[1:], " "))
		p.event(words[1], words[2:])
		p.advance()
	}
	require.Equal(t, strings.Join(want, "\n"), strings.Join(p.lines, "\n"))
}

func (p *player) say(format string, args ...any) {
	p.lines = append(p.lines, fmt.Sprint(p.now.Sub(start).Milliseconds(), " ", fmt.Sprintf(format, args...)))
}

func (p *player) number(word string) uint64 {
	n, err := strconv.ParseUint(word, 10, 32)
	require.NoError(p.t, err)
	return n
}

func (p *player) millis(word string) time.Duration {
	d, err := time.ParseDuration(word + "ms")
	require.NoError(p.t, err)
	return d
}

func (p *player) event(verb string, args []string) {
	q, now := &p.queue, p.now
	switch verb {
	case "enter": // a caller, and how it shares
		c := &caller{name: args[0], player: p}
		c.Waiter = wait.Waiter{Caller: c, Terms: wait.Terms{Sharing: sharings[args[1]], TTL: ttl}, Trying: args[1] == "trying"}
		p.callers[c.name] = c
		q.Enter(now, &c.Waiter)
	case "cancel":
		q.Cancel(now, &p.callers[args[0]].Waiter, context.Canceled, context.Canceled)
	case "time-up":
		q.TimeUp(now, &p.callers[args[0]].Waiter)
	case "unlock":
		holder := p.callers[args[0]]
		if next := q.Pass(now, holder.Ticket); next != nil {
			next.Ticket, next.Validity = holder.Ticket, holder.Validity
			next.Caller.Served(now)
		} else {
			q.EndHold(now, holder.Ticket, wait.AlreadyGone)
		}
	case "reply":
		p.reply(args)
	case "withdrawn":
		require.True(p.t, q.CanWithdrawStep())
		q.Withdrawn()
	case "refused", "unanswered":
		q.Failed(now, wait.StepResult{Sent: p.sent, MaybeRan: verb == "unanswered"}, errs.ErrUnavailable)
	case "grant": // a ticket, and when Redis made the grant
		q.Message(now, store.InboxMessage{Grant: true, Ticket: p.number(args[0]), TTL: store.HandOffTTL, Clock: start.Add(p.millis(args[1])).UnixMicro()})
	case "look": // a ticket, and after how long
		q.Message(now, store.InboxMessage{Ticket: p.number(args[0]), TTL: p.millis(args[1])})
	case "resume": // after a pause, in which no timer fired
	default:
		require.Equal(p.t, "end", verb)
	}
}

// reply takes a status for each ticket, "unheard" if the inbox is down, and the time left to the holder.
func (p *player) reply(words []string) {
	out, heardSince := store.StepReply{Clock: p.sent.UnixMicro(), Change: -1}, start
	for _, word := range words {
		if status, ok := statuses[word]; ok {
			out.Answers = append(out.Answers, store.Answer{Status: status, TTL: ttl})
		} else if word == "unheard" {
			heardSince = time.Time{}
		} else {
			out.Change = p.millis(word)
		}
	}
	require.Len(p.t, out.Answers, p.queue.AnswersExpected(), strings.Join(p.lines, "\n"))
	p.queue.Replied(p.now, wait.StepResult{Sent: p.sent}, out, heardSince)
}

func (p *player) advance() {
	var request store.Request
	request, p.next = p.queue.Advance(p.now)
	for w := p.client.NextServed(); w != nil; w = p.client.NextServed() {
		w.Caller.Served(p.now)
	}
	var moves []string
	for move := range slices.Chunk(request.Args, 5) {
		moves = append(moves, verbs[store.Verb(move[0])]+" "+strings.Split(move[1], ":")[1])
	}
	if request.Script != nil {
		p.sent = p.now
		p.say("> %s", strings.Join(moves, ", "))
	}
	if p.queue.Idle() {
		p.say("> idle")
	}
}
