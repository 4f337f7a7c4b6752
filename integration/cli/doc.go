// Package cli tests the rcoord command: the built binary, run as a user would run it.
package cli
