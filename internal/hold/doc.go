// Package hold is what the caller of a leased primitive holds: a ctx that ends when the lease is
// lost, and re-entry through that ctx. It sends no requests. Package handle does that.
//
// # Sets and holds
//
// A [Set] is all the holds on one grant: the outermost [Hold], and one more for each re-entry. Redis
// sees only the grant, which is released with the last hold of the Set. A [Bundle] puts holds on
// several locks under one ctx.
//
// A re-entry is a child of the hold that its ctx carries. Several goroutines can have that ctx, so a
// hold admits either one exclusive child or any number of reading children. Other calls wait for a
// place. A child keeps its place until it and all its descendants have been released.
//
// # States of a hold
//
//	State     Err         Released  Entered by
//	live      nil         false     Set.Init or Hold.Reenter
//	stopping  ErrClosed   false     Set.Stop: Shutdown asks the holder to stop, and the lease goes on
//	ended     why         false     Set.End: the lease is lost, or the client is closed
//	released  ErrNotHeld  true      Hold.MarkReleased
//
// A hold only moves down this table. Err keeps the first reason, so a hold that was lost and then
// released still reports the loss. The held ctx ends when the hold stops being live. It also ends
// with the caller's ctx, but that does not change the hold's state.
//
// # Invariants
//
// Nobody sees a live hold after its lease has ended. A timer can be late, as in a process that was
// paused. So the Err and Done methods of holds and bundles, and Err of the held ctx, read the clock
// through [Grant]. A bundle's ctx does so at most every millisecond.
//
// Exactly one caller releases the grant. MarkReleased removes a hold from the Set under the Set's
// mutex, and reports true only for the last hold. A released hold cannot be re-entered, so an empty
// Set stays empty.
//
// Two exclusive children of one hold never run together. Places are taken and given back only under
// the Set's mutex, and Reenter checks the parent again after every time it has unlocked that mutex.
//
// Grant.Err can call back into Set.End, and so can the Err of a live held ctx. To avoid a deadlock,
// neither is called while the Set's mutex is held.
//
// # Runs
//
// A run is a call of a ronce function. If it is interrupted, the next caller does the work again. So
// its ctx, from [Hold.WithoutCaller], does not end with its caller's ctx or at Set.Stop. The holds
// that a run takes are asked to stop only after the run has ended. A lost lease still ends them all.
package hold
