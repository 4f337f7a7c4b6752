package survey

import (
	"context"
	"slices"
	"strings"

	"github.com/redis/rueidis"

	"github.com/rcoord/rcoord/internal/store"
)

// ownerStart is enough of a string to tell whether it is a holder's name.
const ownerStart = 64

// recognise returns those of the keys whose content has one of rcoord's shapes. Most keys on a
// server are someone else's, so it uses a few pipelined reads, none of which grows with the value.
func recognise(ctx context.Context, rdb rueidis.Client, all []string) ([]string, error) {
	s := &sieve{ctx: ctx, rdb: rdb}
	byType := s.groupByType(all)
	texts := s.stringLocks(byType["string"])
	sets := s.markedSets(byType["zset"])
	hashes := s.hashLocks(byType["hash"])
	return slices.Concat(texts, sets, hashes), s.err
}

// sieve runs one pipeline after another, until one fails.
type sieve struct {
	ctx context.Context
	rdb rueidis.Client
	err error
}

// askEach sends one command for each key, and passes each reply to read. It skips a key that the ACL
// denies, and one whose type has changed since it was asked for.
func (s *sieve) askEach(keys []string, ask func(key string) rueidis.Completed, read func(key string, reply rueidis.RedisResult)) {
	if s.err != nil || len(keys) == 0 {
		return
	}
	cmds := make(rueidis.Commands, len(keys))
	for i, key := range keys {
		cmds[i] = ask(key)
	}
	for i, reply := range s.rdb.DoMulti(s.ctx, cmds...) {
		err := reply.Error()
		switch {
		case err == nil || rueidis.IsRedisNil(err):
			read(keys[i], reply)
		case !isKeyDenied(err) && !strings.HasPrefix(err.Error(), "WRONGTYPE"):
			s.err = err
		}
	}
}

func (s *sieve) groupByType(keys []string) map[string][]string {
	byType := map[string][]string{}
	askType := func(key string) rueidis.Completed { return s.rdb.B().Type().Key(key).Build() }
	s.askEach(keys, askType, func(key string, reply rueidis.RedisResult) {
		redisType, _ := reply.ToString()
		byType[redisType] = append(byType[redisType], key)
	})
	return byType
}

// stringLocks returns the strings whose value is an owner that rcoord wrote.
func (s *sieve) stringLocks(keys []string) (locks []string) {
	askStart := func(key string) rueidis.Completed {
		return s.rdb.B().Getrange().Key(key).Start(0).End(ownerStart).Build()
	}
	s.askEach(keys, askStart, func(key string, reply rueidis.RedisResult) {
		text, _ := reply.ToString()
		if _, ours := labelOf(text); ours {
			locks = append(locks, key)
		}
	})
	return locks
}

// markedSets returns the sorted sets that have the marker of some kind.
func (s *sieve) markedSets(keys []string) (marked []string) {
	var markers []string
	for _, form := range store.Forms() {
		if form.Marker != "" && !slices.Contains(markers, form.Marker) {
			markers = append(markers, form.Marker)
		}
	}
	askMarkers := func(key string) rueidis.Completed { return s.rdb.B().Zmscore().Key(key).Member(markers...).Build() }
	s.askEach(keys, askMarkers, func(key string, reply rueidis.RedisResult) {
		scores, _ := reply.ToArray()
		if slices.ContainsFunc(scores, func(score rueidis.RedisMessage) bool { return !score.IsNil() }) {
			marked = append(marked, key)
		}
	})
	return marked
}

// hashLocks returns the hashes that have just one field, which is an owner with a hold count.
func (s *sieve) hashLocks(keys []string) (locks []string) {
	var candidates []string
	holders := map[string]string{}
	askFields := func(key string) rueidis.Completed { return s.rdb.B().Hrandfield().Key(key).Count(2).Build() }
	s.askEach(keys, askFields, func(key string, reply rueidis.RedisResult) {
		fields, _ := reply.AsStrSlice()
		if len(fields) == 1 && ownerPattern.MatchString(fields[0]) {
			candidates = append(candidates, key)
			holders[key] = fields[0]
		}
	})

	askCount := func(key string) rueidis.Completed { return s.rdb.B().Hget().Key(key).Field(holders[key]).Build() }
	s.askEach(candidates, askCount, func(key string, reply rueidis.RedisResult) {
		count, err := reply.AsInt64()
		isHeld := err == nil && count > 0
		holderJustChanged := rueidis.IsRedisNil(err)
		if isHeld || holderJustChanged {
			locks = append(locks, key)
		}
	})
	return locks
}
