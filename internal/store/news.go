package store

import (
	"strconv"
	"strings"
	"time"
)

// InboxMessage is a message in an inbox. It is either a grant of TTL that was made at Clock, or a request to
// send a step when TTL has passed.
type InboxMessage struct {
	Grant  bool
	Ticket uint64
	TTL    time.Duration
	Clock  int64
}

// ParseInboxMessage reads "g <ticket> <ttl> <clock>" or "w <ticket> <ttl>". It reports false for any other
// message, which none of our scripts has sent.
func ParseInboxMessage(payload string) (news InboxMessage, ok bool) {
	verb, rest, _ := strings.Cut(payload, " ")
	ticketText, rest, _ := strings.Cut(rest, " ")
	ttlText, clockText, _ := strings.Cut(rest, " ")

	ticket, ticketErr := strconv.ParseUint(ticketText, 10, 64)
	ttl, ttlErr := strconv.ParseUint(ttlText, 10, 32)
	news = InboxMessage{Grant: verb == "g", Ticket: ticket, TTL: time.Duration(ttl) * time.Millisecond}
	if ticketErr != nil || ttlErr != nil {
		return news, false
	}
	if !news.Grant {
		return news, verb == "w"
	}
	clock, err := strconv.ParseInt(clockText, 10, 64)
	news.Clock = clock
	return news, err == nil
}
