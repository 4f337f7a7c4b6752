package wait

import (
	"cmp"
	"container/list"
	"strconv"
	"time"

	"github.com/rcoord/rcoord/internal/store"
)

type state uint8

const (
	unsent  state = iota // to be joined with the next step
	sent                 // its join is in flight
	queued               // in the server's queue
	polling              // refused by a kind that has no queue
	held                 // granted
	leaving              // Redis has yet to hear that it is over
	done
)

// Ticket is one place in the server's queue, and then the hold that came of it.
type Ticket struct {
	Claim  store.Claim
	Number uint64

	ttl       time.Duration
	condition store.Condition
	state     state
	maybeSent bool          // a copy of its join may still arrive
	keep      bool          // its hold is to stay in Redis, so its leave is only a tombstone
	group     *group        // while it waits, and while it has the turn
	place     *list.Element // in Queue.waiting

	since time.Time // any grant was made after this moment,
	clock int64     // and after this one on the server's clock
}

// InTurn reports whether local waiters may be waiting for the ticket's hold.
func (t *Ticket) InTurn() bool { return t.group != nil }

// GrantedAt returns, for a ticket that has been granted, the server's clock when it said so.
func (t *Ticket) GrantedAt() int64 { return t.clock }

// Client is what the queues of one client share.
type Client struct {
	id, label string
	number    uint64
	tickets   map[uint64]*Ticket // those that wait
	served    []*Waiter
	told      int // how many of those Served has returned
}

// NewClient returns a Client whose owners have the given id and label.
func NewClient(id, label string) *Client {
	return &Client{id: id, label: label, tickets: map[uint64]*Ticket{}}
}

func (c *Client) newTicket(o store.Object, terms Terms) *Ticket {
	c.number++
	var digits [20]byte
	owner := c.id + ":" + string(strconv.AppendUint(digits[:0], c.number, 10)) + ":" + cmp.Or(terms.Label, c.label)
	return &Ticket{Claim: store.Claim{Object: o, Owner: owner, Weight: terms.Weight}, Number: c.number, ttl: terms.TTL, condition: terms.Condition}
}

// Held returns a ticket, with a new owner, for a hold that does not come through the queue.
func (c *Client) Held(o store.Object, terms Terms) *Ticket {
	t := c.newTicket(o, terms)
	t.state = held
	return t
}

// Awaiting returns the object that a ticket waits for, or false if it no longer does.
func (c *Client) Awaiting(number uint64) (store.Object, bool) {
	if t := c.tickets[number]; t != nil {
		return t.Claim.Object, true
	}
	return store.Object{}, false
}

// Served returns the next waiter that has been served, or nil.
func (c *Client) Served() *Waiter {
	if c.told == len(c.served) {
		clear(c.served)
		c.served, c.told = c.served[:0], 0
		return nil
	}
	c.told++
	return c.served[c.told-1]
}

func ticketAt(e *list.Element) *Ticket {
	t, _ := e.Value.(*Ticket)
	return t
}
