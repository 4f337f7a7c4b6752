// Package virtualtime asserts the times that docs/guarantees.md and docs/operations.md promise, through
// the public API and in virtual time. It needs no server, and a busy machine cannot change a result.
//
// Each test runs in a testing/synctest bubble, which also fails it for a goroutine that outlives Close.
package virtualtime
