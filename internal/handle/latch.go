package handle

import "context"

// CachedRound returns the number of a latch's latest round from the client-side cache, or 0 if
// Redis has no record of one.
func (s *Spec) CachedRound(ctx context.Context) (int64, error) {
	msg, _, err := s.cached(ctx, s.Client.Redis().B().Hget().Key(s.Object.MetaKey()).Field("round").Cache())
	if err != nil || !msg.IsString() {
		return 0, err
	}
	return msg.AsInt64()
}
