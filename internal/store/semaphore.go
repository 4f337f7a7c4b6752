package store

import (
	"context"
	"time"

	"github.com/rcoord/rcoord/internal/script"
)

var (
	available = Semaphore.script("available")
	setLimit  = Semaphore.script("setlimit", "lib/queue", "lib/once")
)

// Available returns a semaphore's limit less the permits held.
func (o Object) Available(ctx context.Context, limit int64) (int64, error) {
	return number(o.runner.Run(ctx, script.Call{Script: available, Keys: []string{o.Key}, Args: []string{itoa(limit)}}))
}

// CachedAvailable is Available from the client-side cache, where that can tell.
func (o Object) CachedAvailable(ctx context.Context, limit int64) (int64, error) {
	// The three members that keep the books come first, then the holder that expires first.
	msg, ok, err := o.cached(ctx, o.runner.Redis().B().Zrange().Key(o.Key).Min("0").Max("3").Withscores().Cache())
	if err != nil {
		return 0, err
	}
	members, _ := msg.AsZScores()
	free, known := limit, len(members) == 0
	var used int64
	for _, m := range members {
		switch m.Member {
		case "rcoord:semaphore":
			known = true
		case "used":
			used = int64(-m.Score)
		case "set-limit":
			free = int64(-m.Score)
		case "limit":
			ok = ok && int64(-m.Score) == limit
		default:
			// Our clock is only a hint that a holder has died and the count needs redoing.
			ok = ok && int64(m.Score) > time.Now().UnixMilli()
		}
	}
	if !ok || !known {
		return o.Available(ctx, limit)
	}
	return free - used, nil
}

// SetLimit sets a semaphore's limit for all clients.
func (o Object) SetLimit(ctx context.Context, limit int64) error {
	_, err := o.once(ctx, script.Call{Script: setLimit, Keys: o.keys(), Args: []string{itoa(limit)}, Acked: true})
	return err
}
