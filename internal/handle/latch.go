package handle

import "context"

// CachedRound returns the number of a latch's latest round from the client-side cache, or 0 if
// Redis has no record of one, or the cache has just failed to answer.
func (s *Spec) CachedRound(ctx context.Context) (int64, error) {
	if s.Client.Uncached().Has(s.Object.Key) {
		return 0, nil
	}
	meta := *s
	meta.Object.Key = s.Object.MetaKey()
	msg, _, err := meta.cached(ctx, "HGET", "round")
	if err != nil || !msg.IsString() {
		return 0, err
	}
	return msg.AsInt64()
}
