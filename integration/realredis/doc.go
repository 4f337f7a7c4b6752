// Package realredis holds only tests, which use the public API on real servers. Each file is named
// after a feature. One that is named after a primitive has what is particular to that primitive.
// The others try a guarantee on every primitive that it applies to.
//
// The tests run on whatever topology, server and client flavour the harness's environment
// variables choose. In them f is the fixture, and a, b and c are separate clients.
package realredis
