// Package handle is what the public primitives share. A primitive keeps a [Spec], which has its name
// and options, and calls it to acquire. The result is a [Hold], or a [Bundle] for several locks.
// The calls here validate their arguments, block until the engine has an answer, and tell the observer.
//
// It joins two packages that do not know each other. Package engine has the grant, which is what
// Redis knows of. Package hold has the held ctxs and re-entry. A holder is one grant with its holds.
//
// # States of a holder
//
//	State      Entered by                                  Meaning
//	holding    Spec.startHolding                           The grant is bound to the holds, and ends them if it is lost
//	stopping   holder.grantEnded, with ErrClosed           The held ctxs have ended, but Redis still has the lock
//	lost       holder.grantEnded, with any other error     The held ctxs have ended, and the caller must still release
//	releasing  holder.beginRelease, after the last hold    The engine is ending the grant
//	released   holder.awaitRelease                         The observer has been told
//
// Release, Transfer, Keep and Fail all go through releasing. Downgrade goes straight to released,
// because it waits for the new grant instead.
//
// # Invariants
//
// The held ctx ends before Redis is asked to free the lock, so no work under that ctx overlaps with
// the next holder's. Each call that ends a grant first marks the hold as released.
//
// No grant is ended twice, or left without an end. Only the caller who releases the last hold ends it. A grant that
// was lost before it had a hold is given back by startHolding.
//
// A caller never gets ErrLost while its held ctx is still live. Every request under a hold passes its
// error through preferLossError, which checks the hold and so ends the ctx.
//
// A failed acquire leaves nothing behind, or else its error matches ErrUnknownOutcome. An acquire can
// take several attempts, so the unknown outcome of any attempt is added to the final error. Acquires
// run between the client's BeginAcquire and EndAcquire, so Close waits until they have given back.
//
// A late request of one holder cannot pass for a request of the next. The engine may pass a grant to
// another local caller under the same owner. So Fence, Exec and Wanted first pin the grant, which
// prevents that, and only then check that the hold is live.
//
// A cached read never grants anything. It answers only the Cached methods and a ronce call whose result
// is already stored, and it is never more than cacheTTL out of date.
//
// # Shutdown
//
// Shutdown ends the held ctxs to ask their holders to stop, but it keeps the locks while it waits.
// A holder that is stopping may have last writes to make, and often has no ctx but the held one. So
// Fence, Exec, Extend and Transfer accept a ctx that only Shutdown has ended.
//
// A ronce function is allowed to finish, because the next caller would repeat work that is interrupted.
// It can still acquire during Shutdown, and the holds that it takes are not asked to stop.
package handle
