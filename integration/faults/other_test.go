//go:build !unix

package faults

import "testing"

func TestFaults(t *testing.T) {
	t.Skip("SKIPPED: the fault suite needs SIGSTOP and CLOCK_MONOTONIC")
}
