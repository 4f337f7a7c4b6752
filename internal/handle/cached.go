package handle

import (
	"context"
	"errors"
	"time"

	"github.com/redis/rueidis"

	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/rediserr"
	"github.com/rcoord/rcoord/internal/sender"
	"github.com/rcoord/rcoord/internal/store"
)

const (
	// cacheFor bounds how stale a cached read can be when its invalidation is lost, as happens
	// on a silent link or when a slot moves.
	cacheFor = time.Second
	// cachePatience is how long a call waits for a read through the cache. That uses one of rueidis's
	// shared connections, and rueidis takes over ten seconds to leave one that has died silently.
	// The request that follows fits in the same call's 4 s only if this is no more than wait's fairTry.
	cachePatience = 200 * time.Millisecond
)

// errNoCache means that the client-side cache gave no answer, and that a request may get one.
var errNoCache = errors.New("the client-side cache did not answer")

// cached runs a command on the main key, through the client-side cache if that answers, and otherwise
// as any other request. A key that is missing gives a nil message; ok is false if the key is of another type.
func (s *Spec) cached(ctx context.Context, command string, args ...string) (msg rueidis.RedisMessage, ok bool, err error) {
	msg, err = s.fromCache(ctx, cachePatience, command, args...)
	if errors.Is(err, errNoCache) {
		words := append([]string{command, s.Object.Key}, args...)
		var reply sender.Reply
		reply, err = s.Client.Do(ctx, store.Request{Keys: []string{s.Object.Key}, Args: words})
		msg = reply.Raw
	}
	if rediserr.Code(err) == "WRONGTYPE" {
		return rueidis.RedisMessage{}, false, nil
	}
	return msg, err == nil, err
}

// fromCache runs a command on the main key through the client-side cache. It returns errNoCache
// if that fails as in an outage, or takes longer than patience or than half of the time that ctx has left.
func (s *Spec) fromCache(ctx context.Context, patience time.Duration, command string, args ...string) (rueidis.RedisMessage, error) {
	var none rueidis.RedisMessage
	if s.Client.Uncached().Has(s.Object.Key) {
		return none, errNoCache
	}
	if deadline, ok := ctx.Deadline(); ok {
		patience = min(patience, time.Until(deadline)/2)
	}
	// The command is not marked read-only, so that SendToReplicas cannot divert it to a replica that lags.
	cmd := rueidis.Cacheable(s.Client.Redis().B().Arbitrary(command).Keys(s.Object.Key).Args(args...).Build())
	// rueidis retries reads for ever. A deadline would fail the application's commands too, so the
	// read is cancelled instead; but not with ctx, since other calls may share it.
	read, cancelRead := context.WithCancel(context.WithoutCancel(ctx))
	answer := make(chan rueidis.RedisResult, 1)
	go func() {
		defer cancelRead()
		answer <- s.readCache(read, cmd)
	}()
	overdue := time.NewTimer(patience)
	defer overdue.Stop()
	var err error
	select {
	case result := <-answer:
		return s.cacheReply(result)
	case <-overdue.C:
		err = errNoCache
		useCacheAgain := s.Client.Uncached().Add(s.Object.Key) // The next calls would wait for the same read.
		context.AfterFunc(read, useCacheAgain)
	case <-ctx.Done():
		err = errs.Unanswered(ctx)
	case <-s.Client.Life().Done():
		err = errs.ErrClosed
	}
	limit := time.AfterFunc(sender.Patience, cancelRead)
	context.AfterFunc(read, func() { limit.Stop() })
	return none, err
}

// cacheReply returns the message in a cached read's result, or else the error for fromCache.
func (s *Spec) cacheReply(result rueidis.RedisResult) (rueidis.RedisMessage, error) {
	msg, err := result.ToMessage()
	switch {
	case err == nil || rueidis.IsRedisNil(err):
		return msg, nil
	case rediserr.Classify(err).Outage():
		return msg, errNoCache
	}
	return msg, s.Client.Explain(err)
}

// readCache reads again if the answer had expired when the call began: rueidis has a call share a
// read that is in flight, however long ago that left.
func (s *Spec) readCache(ctx context.Context, cmd rueidis.Cacheable) rueidis.RedisResult {
	began := time.Now().UnixMilli()
	result := s.Client.Redis().DoCache(ctx, cmd.Pin(), cacheFor)
	if expiry := result.CachePXAT(); expiry > 0 && expiry <= began {
		return s.Client.Redis().DoCache(ctx, cmd, cacheFor)
	}
	return result
}

// CachedExists reports whether the main key exists, from the client-side cache.
func (s *Spec) CachedExists(ctx context.Context) (bool, error) {
	msg, _, err := s.cached(ctx, "TYPE")
	if err != nil {
		return false, err
	}
	form, err := msg.ToString()
	return err == nil && form != "none", err
}

// CachedNumber returns a counter's or latch's number from the client-side cache. If the key
// holds anything else it leaves the explaining to uncached.
func (s *Spec) CachedNumber(ctx context.Context, uncached func(context.Context) (int64, error)) (int64, error) {
	msg, ok, err := s.cached(ctx, "GET")
	if err != nil || ok && msg.IsNil() {
		return 0, err
	}
	if n, err := msg.AsInt64(); ok && err == nil {
		return n, nil
	}
	return uncached(ctx)
}

// CachedAvailable returns a semaphore's free permits from the client-side cache, where that can tell.
func (s *Spec) CachedAvailable(ctx context.Context) (int64, error) {
	// The three members that keep the books come first, then the holder that expires first.
	msg, ok, err := s.cached(ctx, "ZRANGE", "0", "3", "WITHSCORES")
	if err != nil {
		return 0, err
	}
	members, _ := msg.AsZScores()
	limit := s.Terms.Condition.Limit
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
		return s.Number(ctx, s.Object.Available(limit))
	}
	return free - used, nil
}
