package handle

import "context"

// CachedRound returns the number of a latch's latest round from the client-side cache, or 0 if
// Redis has no record of one.
func (s *Spec) CachedRound(ctx context.Context) (int64, error) {
	meta := *s
	meta.Object.Key = s.Object.MetaKey()
	msg, _, err := meta.cached(ctx, "HGET", "round")
	if err != nil || !msg.IsString() {
		return 0, err
	}
	return msg.AsInt64()
}
