//go:build unix

package faults

import (
	"cmp"
	"slices"
	"time"
)

const (
	// The limiters, each of quota units a period.
	smooth, window = "smooth", "window"
	quota, period  = 20, 200 * time.Millisecond
)

// checkRates counts, for each span of up to three periods, the calls that lie wholly within it.
// It leaves out the calls that a promotion may have lost.
func checkRates(events []event) (found []violation) {
	promotions := slices.DeleteFunc(slices.Clone(events), func(e event) bool { return e.Verb != promoted })
	mayBeLost := func(call event) bool {
		return slices.ContainsFunc(promotions, func(p event) bool { return call.At >= p.Since && call.Since <= p.At })
	}
	for name, most := range map[string]func(time.Duration) int64{
		smooth: func(d time.Duration) int64 { return quota + int64(quota*d/period) },
		window: func(d time.Duration) int64 { return quota + int64(d/period*quota) },
	} {
		var calls []event
		for _, e := range events {
			if e.Verb == admitted && e.Object == name && !mayBeLost(e) {
				calls = append(calls, e)
			}
		}
		slices.SortFunc(calls, func(a, b event) int { return cmp.Compare(a.Since, b.Since) })
		for i, first := range calls {
			end := i
			for end < len(calls) && calls[end].Since < first.Since+instant(3*period) {
				end++
			}
			var units int64
			for _, last := range inOrder(calls[i:end]) {
				if units += last.N; units > most(time.Duration(last.At-first.Since+rounding)) {
					found = append(found, moderation.broken("%s gave %d from %v to %v", name, units, first.Since, last.At))
					break
				}
			}
		}
	}
	return found
}
