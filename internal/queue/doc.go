// Package queue is how a client waits, for every primitive.
//
// # Lines, parties and tickets
//
// All of a client's waiters for one name form a line, which has at most one request (a step)
// in flight. Whatever happens meanwhile goes into the next. So a leave never overtakes its
// join, and any number of waiters cost one heartbeat.
//
// Waiters stand in parties, and a party has at most one ticket in the server's queue. A fair
// waiter is a party of one. Those of the default lock share a party, and pass the lock among
// themselves for one short turn.
//
// A ticket is unsent, then queued (or parked, for the kinds without a queue), then done.
// It is never used again.
//
// # Why a grant can be trusted
//
// A grant comes in a step's reply or as a message, and states its TTL. It was made after the
// last request that found the ticket still waiting was sent, so it is good for that TTL from
// that moment. A client's tickets are served in order, so the answer for its first stands for
// all. A message stamped earlier than that answer belongs to an earlier copy of the join, and
// is ignored. When little of the TTL is left, the waiter asks Redis before it believes it.
//
// # Why nothing is left behind
//
// A ticket that is given up is followed by a leave, which also passes on a grant that crossed
// it. If a copy of its join may still be on its way, the leave buries the ticket. Leaves are
// retried for a minute; by then the server has long taken the client for dead.
package queue
