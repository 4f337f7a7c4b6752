package store

import (
	"cmp"
	"slices"
	"time"
)

// Usage describes the count of one period of a rate limiter.
type Usage struct {
	Per     time.Duration
	Used    int64 // with the units of those who wait
	Limit   int64 // the latest taker's limit, or its burst for a smooth limiter
	Waiters int
}

// ReadUsage asks what a rate limiter has in use.
func (o Object) ReadUsage() Request {
	script := smoothUsage
	if o.Kind == WindowRate {
		script = windowUsage
	}
	return Request{Script: script, Keys: o.countKeys()}
}

// Usage reads the reply to ReadUsage. It returns each period once, the shortest first.
func (v Value) Usage() ([]Usage, error) {
	var all []Usage
	for f := range slices.Chunk(v.Items, 4) {
		if len(f) != 4 {
			return nil, v.unexpected("usage")
		}
		all = append(all, Usage{Used: f[0].Number(), Limit: f[1].Number(), Per: time.Duration(f[2].Number()), Waiters: int(f[3].Number())})
	}
	// A period can be kept in two keys. The one with more in use is the one that refuses.
	slices.SortFunc(all, func(a, b Usage) int { return cmp.Or(cmp.Compare(a.Per, b.Per), cmp.Compare(b.Used, a.Used)) })
	return slices.CompactFunc(all, func(a, b Usage) bool { return a.Per == b.Per }), nil
}
