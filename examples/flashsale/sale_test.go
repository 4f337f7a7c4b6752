package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// No working strategy makes these mistakes, so only this shows that they would be caught.
func TestAudit(t *testing.T) {
	three := make([]time.Duration, 3)
	for complaint, r := range map[string]result{
		"sold 3, not 2": {stock: 2, waits: three, recorded: []string{"a", "b", "c"}},
		"sold 1, not 2": {stock: 2, waits: three, recorded: []string{"a"}, left: 1},
		"sold 2, not 3": {stock: 9, waits: three, recorded: []string{"a", "b"}, left: 7},
		"1 are left":    {stock: 2, waits: three, recorded: []string{"a", "b"}, left: 1},
		"sold 3, not 1": {stock: 1, waits: three, recorded: []string{"a"}, confirmed: []string{"a", "b", "c"}, failures: []string{"down"}},
		"sold 0, not 2": {stock: 2, waits: three, left: 2, failures: []string{"down"}},
		"8 are left":    {stock: 9, waits: three, recorded: []string{"a"}, confirmed: []string{"b"}, left: 8, failures: []string{"down"}},
		"twice":         {stock: 3, waits: three, recorded: []string{"a", "b", "a"}},
	} {
		require.ErrorContains(t, r.audit(), complaint)
	}
	require.NoError(t, result{stock: 2, waits: three, recorded: []string{"a", "b"}}.audit())
	require.NoError(t, result{stock: 9, waits: three, recorded: []string{"a", "b", "c"}, left: 6}.audit())
	require.NoError(t, result{stock: 2, waits: three, confirmed: []string{"a"}, failures: []string{"down"}}.audit())
}
