// Package setnx_test runs rcoord's locks beside hand-rolled SETNX code. This file is that code.
package setnx_test

import (
	"context"
	"crypto/rand"
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/rueidis"

	"github.com/rcoord/rcoord/integration/contest"
	"github.com/rcoord/rcoord/integration/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

const lease = 30 * time.Second

var errNotMine = errors.New("old code found its lock gone at release")

// legacy is one worker of old code.
type legacy struct {
	rdb   rueidis.Client
	key   string
	value string // as last written
}

// pattern is a way to write a lock by hand.
type pattern struct {
	try     func(*legacy, context.Context) (bool, error)
	release func(*legacy, context.Context) error
	retry   time.Duration
	stamped bool
}

var patterns = map[string]pattern{
	"SET NX PX, compare-and-delete": {try: (*legacy).setNXPX, release: (*legacy).compareAndDelete, retry: 10 * time.Millisecond},
	"SET NX PX, DEL":                {try: (*legacy).setNXPX, release: (*legacy).del, retry: 100 * time.Millisecond},
	"SETNX, EXPIRE":                 {try: (*legacy).setNXExpire, release: (*legacy).del, retry: 50 * time.Millisecond},
	"timestamp":                     timestamp,
	"timestamp:id":                  {try: (*legacy).stampWithID, release: (*legacy).compareAndDelete, retry: 100 * time.Millisecond, stamped: true},
}

var timestamp = pattern{try: (*legacy).bareStamp, release: (*legacy).del, retry: 20 * time.Millisecond, stamped: true}

func (p pattern) locker(l *legacy) contest.Locker {
	return func(ctx context.Context, fn func(context.Context) error) error {
		for {
			got, err := p.try(l, ctx)
			if err != nil {
				return err
			}
			if got {
				return errors.Join(fn(ctx), p.release(l, ctx))
			}
			time.Sleep(p.retry)
		}
	}
}

func (l *legacy) setNXPX(ctx context.Context) (bool, error) {
	l.value = rand.Text()
	err := l.rdb.Do(ctx, l.rdb.B().Set().Key(l.key).Value(l.value).Nx().Px(lease).Build()).Error()
	if rueidis.IsRedisNil(err) {
		return false, nil
	}
	return err == nil, err
}

func (l *legacy) setNX(ctx context.Context, value string) (bool, error) {
	l.value = value
	return l.rdb.Do(ctx, l.rdb.B().Setnx().Key(l.key).Value(value).Build()).AsBool()
}

func (l *legacy) setNXExpire(ctx context.Context) (bool, error) {
	if got, err := l.setNX(ctx, "1"); !got {
		return false, err
	}
	return true, l.rdb.Do(ctx, l.rdb.B().Expire().Key(l.key).Seconds(int64(lease.Seconds())).Build()).Error()
}

func (l *legacy) bareStamp(ctx context.Context) (bool, error) {
	return l.stamp(ctx, "", func(value string) string { return value })
}

func (l *legacy) stampWithID(ctx context.Context) (bool, error) {
	return l.stamp(ctx, ":"+rand.Text(), func(value string) string { return strings.Split(value, ":")[0] })
}

// stamp takes the lock with its expiry as the value. A value that it cannot read is an error.
func (l *legacy) stamp(ctx context.Context, suffix string, digits func(string) string) (bool, error) {
	if got, err := l.setNX(ctx, stampIn(lease)+suffix); got || err != nil {
		return got, err
	}
	seen, err := l.rdb.Do(ctx, l.rdb.B().Get().Key(l.key).Build()).ToString()
	if rueidis.IsRedisNil(err) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	expiry, err := strconv.ParseInt(digits(seen), 10, 64)
	if err != nil || expiry >= time.Now().UnixMilli() {
		return false, err
	}
	replaced, err := l.rdb.Do(ctx, l.rdb.B().Getset().Key(l.key).Value(l.value).Build()).ToString()
	if rueidis.IsRedisNil(err) {
		return true, nil
	}
	return replaced == seen, err
}

func stampIn(d time.Duration) string { return strconv.FormatInt(time.Now().Add(d).UnixMilli(), 10) }

func (l *legacy) del(ctx context.Context) error {
	return l.deleted(l.rdb.Do(ctx, l.rdb.B().Del().Key(l.key).Build()))
}

func (l *legacy) compareAndDelete(ctx context.Context) error {
	const script = `if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('DEL', KEYS[1]) end return 0`
	return l.deleted(l.rdb.Do(ctx, l.rdb.B().Eval().Script(script).Numkeys(1).Key(l.key).Arg(l.value).Build()))
}

func (*legacy) deleted(result rueidis.RedisResult) error {
	deleted, err := result.AsBool()
	if err == nil && !deleted {
		return errNotMine
	}
	return err
}
