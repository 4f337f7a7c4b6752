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
		"sold 3, not 2": {stock: 2, waits: three, sold: []string{"a", "b", "c"}},
		"sold 1, not 2": {stock: 2, waits: three, sold: []string{"a"}, left: 1},
		"sold 2, not 3": {stock: 9, waits: three, sold: []string{"a", "b"}, left: 7},
		"1 are left":    {stock: 2, waits: three, sold: []string{"a", "b"}, left: 1},
		"twice":         {stock: 3, waits: three, sold: []string{"a", "b", "a"}},
	} {
		require.ErrorContains(t, r.audit(), complaint)
	}
	require.NoError(t, result{stock: 2, waits: three, sold: []string{"a", "b"}}.audit())
	require.NoError(t, result{stock: 9, waits: three, sold: []string{"a", "b", "c"}, left: 6}.audit())
}
