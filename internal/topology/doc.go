// Package topology knows which server is the primary for a key, what replicas it has, and how to get a
// connection to it. The workarounds for rueidis's pool and redirects are all here.
//
// # The primary
//
// In a Cluster, [SlotMap] tells the primary's address. Elsewhere the address is always empty, and the
// rueidis client finds the server. Under Sentinel, [Servers.SentinelPrimary] tells which one that is now.
//
// A SlotMap is empty at first. It is read when a key has no known primary, when Refresh is called, and every
// second while a watcher asks for that.
//
//   - Looking up a key never blocks, because the map is replaced as a whole.
//   - An older map never replaces a newer one, because the requests are numbered.
//   - Refresh is served only by a request that started after it, so it cannot get an answer from before
//     the event that prompted it. Requests go on until one such is answered.
//
// # Connections
//
// rueidis has shared connections, and a pool of dedicated ones. After a failover, the idle connections in
// the pool still lead to the old server, and taking one from the pool ignores every context. [Connect] deals
// with both: the connection that it returns has just answered, and every other that it took is closed or
// released. [Servers.SharedPath] is the way through the shared connections.
//
// # Replicas
//
// [Replicas] takes in censuses and the outcomes of WAITs, and gives the [Need] of a primary's writes:
//
//	Unasked   Writes are held back. There is no census yet, a trial write is testing the only
//	          replica, or a census must tell why some replica did not acknowledge.
//	Leaving   Writes are held back for 2.5 s. A replica has disconnected, perhaps to be promoted.
//	Needed    Writes wait for a replica.
//	Unneeded  Writes do not wait. No replica is connected, none has answered for 10 s, or the only
//	          one is new and has not answered yet.
//
// When a replica that answered until now disconnects, the need goes from Needed to Unneeded only by way of
// Leaving. A replica that is promoted looks just like one that has died, and its old primary goes on taking
// writes that will be lost. The delay gives the client time to hear of the failover.
package topology
