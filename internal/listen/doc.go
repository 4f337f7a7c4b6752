// Package listen listens to Redis: to channels, and to changes of keys through the invalidations
// of client-side caching.
//
// # Parts
//
// A [Hub] has one subscriber for each primary that it listens to, however many listeners there are.
// A subscriber is one goroutine and the dedicated connection that it sends on. It has one entry for
// each target, and the entry has the target's listeners. For a channel the subscriber subscribes. For
// a key it sends a probe, which is a read with tracking, and probes again after each invalidation.
//
// # States
//
// A subscriber has no connection until it has work. It then connects, and serves until the
// connection fails. It tells its listeners Down, pauses for up to 250 ms, and connects again.
//
// A listener first waits for Up, or for Refused if the server does not allow its target. It hears
// Down when the connection fails, and when its slot moves to another primary, and then waits for Up
// again. It never hears Down twice without an Up or a Refused between them.
//
// # Invariants
//
// A subscribe and an unsubscribe never cross. Listeners only change what is wanted, under the hub's
// mutex, and the subscriber's one goroutine sends the commands that make the server match it.
//
// Whatever happens after an Up is heard, until the connection fails. Up is sent only when the
// server has answered a subscribe or a probe that left after the listener came.
//
// An entry without listeners is dropped, even while there is no connection. So the memory in use
// follows the number of listeners, and not the length of an outage.
//
// A connection that stays open to a server that is no longer the primary is looked for once a
// second. On a Cluster the hub reads the slot map. Under Sentinel it asks the current primary whether
// it sees the connection. Behind one address it asks the connection for its server's role.
//
// What a hub delivers is news, never proof. Anything may be missed between Down and Up, and for some
// seconds before a silent connection is noticed.
package listen
