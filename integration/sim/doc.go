// Package sim runs several real engines against the real Lua on package model, in virtual time. One
// goroutine and a seed decide everything: the primitive and its options, which faults occur, and how
// often. After every step it checks the guarantees, and that each answer given to a caller was true.
// Then it ends the faults, and requires progress and no leftovers. It needs no server.
//
//	go test ./integration/sim -run Seeds -seeds 100000 -timeout 0   # or RCOORD_SIM_SEEDS
//	go test ./integration/sim -run Seeds -first 5000 -workload counter
//	go test ./integration/sim -run Seeds -seed 42 -v                # one run, with its whole transcript
//	go test ./integration/sim -run Seeds -seeds 1000 -record DIR    # transcripts, to compare with diff -r
//
// # Adding a primitive
//
// Write one file with a type that implements workload; counter_test.go is a short one. Embed base,
// which has the world and the key, and register the type:
//
//	var _ = register("counter", 3, newCounter)
//
// Its call method makes one call as the public package would, with client.acquire or client.request,
// and judges the answer. Its ran method sees what each request did in Redis. The rules:
//
//   - Take all chance from the world (chance, between, pick), and never range over a map.
//   - A callback of the engine's has the engine's mutex. Go on from it with client.soon.
//   - A client that is killed calls nobody back, so a call may never end.
//   - Give replica.ifUndone what takes back a note of a write, in case a promotion loses that write.
//   - Report a broken promise with world.fail, and what a reader needs to follow with world.log.
//
// # The replica
//
// Most seeds have the default Ack and a replica that lags. The others have no replica, the Ack of
// WithReplicaAck, or none. A WAIT ends when the replica has the request's write. The replica can hang
// or die, and come back. It can be promoted, at a random time or at a chosen write, and the writes
// that it lacks are then lost.
//
// A promotion excuses no broken promise. It only keeps the writes of which nothing is promised:
// those of other libraries, and those made while some client counted the replica as gone. The
// checks allow for the writes that wait for no replica, and for nothing else:
//
//   - A hold or a place in a queue can come back after its release, until it expires.
//   - A latch's waiter can hear of the end of a round that then goes on.
//   - By default a rate limiter can forget its last admissions.
//
// # What is not simulated
//
// The sender's connections, its watch on the replica and the subscriber are stand-ins; only the
// retry policy is the real one. A request is duplicated only as TCP allows, by a sender that knows
// that it sent it twice. A primary that has been replaced takes no more requests. Packages handle
// and hold block, and are left to integration/virtualtime.
package sim
