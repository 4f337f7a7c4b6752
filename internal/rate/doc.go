// Package rate runs one client's calls to rate limiters. Only Redis admits a call. This package lets
// a call sleep until its turn, gives back the turns that are not used, and remembers refusals, so
// that a flood of callers does not reach Redis.
//
// It has no mutex, clock or connection of its own. It uses the engine's, through an [engine.Host],
// so the simulator runs it too.
//
// # The states of a call
//
// An [Admission] is in one of these states, until it ends with an [Outcome] or an error:
//
//	asking      Its request is in flight.
//	following   Another call's request for the same units is in flight, and it waits for that reply.
//	booked      Redis has taken its units for a later turn, and it sleeps until then.
//	unbooked    Redis would book no turn, because a higher limit is in use. It sleeps, and asks again.
//
// # Invariants
//
// No call goes before its turn. Redis tells how long it is until the turn, and the call counts that
// time from when the reply arrived, which is after the script ran.
//
// No call goes long after its turn, where it would come too close to the turns that follow. A call
// that wakes too late, as in a process that was paused, gives its turn back and asks for a new one.
//
// A booked turn is used or given back. A request that has left is not cancelled with its caller, so a
// booking in its reply is always seen. If Redis cannot be told, the turn goes unused: a fault admits
// too few calls, and never too many.
//
// A remembered refusal never admits. It can only refuse, for a second at most, and no longer than
// until the units can have come back.
package rate
