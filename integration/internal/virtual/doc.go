// Package virtual serves a [model.Redis] to rueidis clients, over links that can fail, inside a
// testing/synctest bubble. It has no socket and no goroutine, so a minute's outage takes milliseconds.
//
//	synctest.Test(t, func(t *testing.T) {
//		server := virtual.NewServer()
//		defer server.Close()
//		link := server.NewLink()                      // one for each client
//		rdb, err := rueidis.NewClient(link.Option())
//		...
//		link.BlackHole()
//		time.Sleep(time.Minute)
//		link.Heal()
//	})
//
// It is one standalone primary that speaks RESP3, with pub/sub, transactions, WAIT and opt-in key
// tracking. A command that it lacks is a panic.
//
// A bubble's clock stands still while any goroutine waits for a mutex or spins. rueidis holds a mutex
// from the first reply of a DoMulti to the last, which matters only if that connection's queue is
// full and a [Trap] or WAIT splits the replies. It also holds its pool's mutex while it closes an idle
// connection, so close a rueidis client after whatever borrows connections from it.
package virtual
