// Package stats has the statistics that the benchmark reports.
package stats

import (
	"math"
	"slices"
	"time"
)

// Percentile returns the smallest sample that at least percent in a hundred do not exceed.
// The samples must be sorted. It is 0 for none.
func Percentile(sorted []time.Duration, percent int) time.Duration {
	if len(sorted) == 0 {
		return 0
	}
	rank := (len(sorted)*percent + 99) / 100
	return sorted[max(rank, 1)-1]
}

// Jain returns Jain's fairness index: 1 if all shares are equal, 1/n if one of n has everything,
// and NaN if nobody has anything.
func Jain(shares []int64) float64 {
	var sum, squares float64
	for _, share := range shares {
		sum += float64(share)
		squares += float64(share) * float64(share)
	}
	return sum * sum / (float64(len(shares)) * squares)
}

// Median returns the middle value, the mean of the middle two, or NaN for none.
func Median(values []float64) float64 {
	if len(values) == 0 {
		return math.NaN()
	}
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// Spread returns half the range of the values, as a fraction of their median.
func Spread(values []float64) float64 {
	if len(values) == 0 {
		return math.NaN()
	}
	return (slices.Max(values) - slices.Min(values)) / 2 / Median(values)
}
