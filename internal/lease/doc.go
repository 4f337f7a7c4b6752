// Package lease decides when a hold is renewed and when it is lost. A [Lease] has no clock,
// goroutine or I/O. Its user calls [Lease.Tick] at the time that [Lease.Next] gives, carries out
// the [Action], and reports the end of each request to [Lease.Answered] or [Lease.Failed].
//
// # States
//
// A lease is in one of these states:
//
//	State     Means                                Goes on to
//	waiting   no request is in flight              renewing or looking, when a request is due
//	renewing  a request that raises the TTL        waiting, when it is answered or fails
//	looking   a request that asks whether the      waiting, when it is answered or fails
//	          hold still exists
//	expired   the deadline has passed              nothing
//
// A lease expires from any state, whatever is in flight. A renewed lease is renewed every third of
// its TTL, and a fixed one looks every 10 s. Either looks at once after [Lease.Suspect]. A renewed
// lease that starts with less than its TTL, as after a hand-off, has its first renewal within 50 ms.
//
// # Invariants
//
// The deadline comes before the hold expires in Redis. Redis counts a TTL from when it runs a
// request, which is no earlier than when the request was sent. So a deadline of (sent + TTL - margin)
// on the local monotonic clock comes first, whatever the network does.
//
// Only a reply to a write moves the deadline later. A look does not, because its reply may be older
// than an Extend, or tell of a renewal that the replicas lack. A request that may shorten the hold
// moves the deadline earlier before it is sent, because it may run without a reply.
//
// An expired lease stays expired. Its holder may already have been told, and another client may
// have held the name meanwhile.
//
// At most one request is in flight, so a slow server does not make a hold's requests pile up.
package lease
