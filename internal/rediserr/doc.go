// Package rediserr decides what an error from Redis or rueidis means. It does no I/O and has no state.
//
// [Classify] turns an error into a [Fault], which answers two separate questions:
//
//   - Its [Cause] tells why the request failed, and so whether waiting can help. The sender chooses by
//     this whether to retry, to follow a redirect, or to leave a connection.
//   - Its MaybeRan tells whether the request may have had its effect all the same.
//
// [Fault.Explain] then gives the error that a user sees.
//
// # Invariants
//
//   - A request may have run unless its error is known to mean that it did not. So an error that is new to
//     this package, such as a proxy's, leads to an unknown outcome and never to a wrong "did not happen".
//   - An error that was raised inside a script may come after that script's first writes, so the request may
//     have run. The exception is a server that takes no writes, because it stops a script at its first.
//   - A Cause comes from an error's whole code or from the start of its text, and never from a substring.
//     The rest of the text can contain a user's key, which could look like any error.
//   - An error from Explain never matches a context's error. On a shared connection that error can come from
//     another caller's deadline, and a caller must be able to trust it to mean its own.
package rediserr
