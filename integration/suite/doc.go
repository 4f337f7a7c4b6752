// Package suite holds only tests: the ways in which distributed locks are known to fail, one
// kind to a file, each tried on every primitive that it can apply to.
//
// The tests run on whatever topology, server and client flavour the harness's environment
// variables choose. In them a, b and c are separate clients.
//
// Most tests wait, and run side by side. Those that keep the processor busy, or that measure a
// short time, do not call t.Parallel, so they run first and one at a time.
package suite
