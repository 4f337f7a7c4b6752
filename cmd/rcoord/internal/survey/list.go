package survey

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/redis/rueidis"
	"golang.org/x/sync/errgroup"

	"github.com/rcoord/rcoord/internal/client"
	"github.com/rcoord/rcoord/internal/keys"
	"github.com/rcoord/rcoord/internal/rediserr"
	"github.com/rcoord/rcoord/internal/sender"
)

const (
	scanCount = 1000
	inFlight  = 32
)

// Effort bounds a listing, since only its content tells a lock from anyone else's key.
type Effort struct {
	// Keys is how many keys to look into; and then as many hashes, and as many sorted sets.
	Keys int
	// Time, if set, ends the search early. What it has found is still described.
	Time time.Duration
}

// Listing is what List found.
type Listing struct {
	Entries []Entry
	// Skipped has the Redis types of which some keys were not looked into. Such a key is listed
	// only if it has waiters, or is a latch or a counter.
	Skipped []string
}

// List returns the entries in use whose names match, sorted by name.
func List(ctx context.Context, c *client.Client, pattern Pattern, effort Effort) (Listing, error) {
	shards, err := shardTags(ctx, c.Redis())
	if err != nil {
		return Listing{}, err
	}
	s := search{rdb: c.Redis(), shards: shards, prefix: c.Config().Prefix, pattern: pattern, effort: effort, began: time.Now(), found: map[string]bool{}}
	skipped, err := s.run(ctx)
	if err != nil {
		return Listing{}, err
	}

	found := slices.Sorted(maps.Keys(s.found))
	entries := make([]Entry, len(found))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(inFlight)
	for i, key := range found {
		group.Go(func() (err error) {
			if entries[i], err = Describe(ctx, c, key[len(s.prefix):]); outOfBounds(err) {
				return nil
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return Listing{}, err
	}
	return Listing{Entries: slices.DeleteFunc(entries, func(e Entry) bool { return !e.inUse() }), Skipped: skipped}, nil
}

// shardTags returns, for each primary, a key that is routed to it.
func shardTags(ctx context.Context, rdb rueidis.Client) ([]string, error) {
	if rdb.Mode() != rueidis.ClientModeCluster {
		return []string{keys.Tag(0)}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, sender.Patience)
	defer cancel()
	ranges, err := rdb.Do(ctx, rdb.B().ClusterSlots().Build().ToRetryable()).ToArray()
	if err != nil {
		return nil, rediserr.Explain(err)
	}
	tags := map[string]string{} // by node
	for _, row := range ranges {
		fields, _ := row.ToArray() // first slot, last slot, primary, replicas
		if len(fields) < 3 {
			return nil, fmt.Errorf("unexpected reply to CLUSTER SLOTS: %s", row.String())
		}
		first, _ := fields[0].AsInt64()
		tags[fields[2].String()] = keys.Tag(uint16(first % keys.Slots)) //nolint:gosec // A slot.
	}
	return slices.Collect(maps.Values(tags)), nil
}

// search collects the main keys that are worth describing.
type search struct {
	rdb     rueidis.Client
	shards  []string
	prefix  string
	pattern Pattern
	effort  Effort
	began   time.Time
	found   map[string]bool
}

// run looks into every key if there are few. Otherwise it has the server pick out the types that
// most locks have, and rcoord's own siblings.
func (s *search) run(ctx context.Context) (skipped []string, err error) {
	wide := s.pattern.wide(s.prefix)
	if whole, err := s.scan(ctx, wide, ""); whole || err != nil {
		return nil, err
	}
	skipped = []string{"string"}
	for _, kind := range []string{"hash", "zset"} {
		whole, err := s.scan(ctx, wide, kind)
		if err != nil {
			return nil, err
		}
		if !whole {
			skipped = append(skipped, kind)
		}
	}
	_, err = s.scan(ctx, wide+":rcoord*:{*", "")
	return skipped, err
}

// scan goes through the keys that match, and have a type if one is given. It reports whether the
// effort was enough.
func (s *search) scan(ctx context.Context, match, kind string) (whole bool, err error) {
	left := s.effort.Keys
	for _, tag := range s.shards {
		for cursor, more := uint64(0), true; more; more = cursor != 0 {
			if left < 0 || s.effort.Time > 0 && time.Since(s.began) > s.effort.Time {
				return false, nil
			}
			cmd := s.rdb.B().Scan().Cursor(cursor).Match(match).Count(scanCount)
			var looked int
			if kind == "" {
				cursor, looked, err = s.step(ctx, cmd.Build().SetSlot(tag))
			} else {
				cursor, looked, err = s.step(ctx, cmd.Type(kind).Build().SetSlot(tag))
			}
			if left -= looked; err != nil {
				return false, rediserr.Explain(err)
			}
		}
	}
	return true, nil
}

// step takes one page of a SCAN, and returns the next cursor and how many keys it looked into.
func (s *search) step(ctx context.Context, scan rueidis.Completed) (uint64, int, error) {
	ctx, cancel := context.WithTimeout(ctx, sender.Patience)
	defer cancel()
	page, err := s.rdb.Do(ctx, scan).AsScanEntry()
	if err != nil {
		return 0, 0, err
	}
	var unknown []string
	for _, key := range page.Elements {
		main := keys.Owner(key)
		name, inside := strings.CutPrefix(main, s.prefix)
		switch {
		case !inside || name == "" || keys.IsSibling(main) || !s.pattern.matches(name):
		case key == main:
			unknown = append(unknown, key)
		case strings.HasSuffix(key, "-queue") || strings.HasSuffix(key, "}:meta"):
			s.found[main] = true
		}
	}
	recognised, err := recognise(ctx, s.rdb, unknown)
	for _, key := range recognised {
		s.found[key] = true
	}
	return page.Cursor, len(unknown), err
}

// outOfBounds reports whether err is the ACL refusing a key. SCAN lists such keys all the same.
func outOfBounds(err error) bool {
	return err != nil && strings.Contains(err.Error(), "NOPERM ") && strings.Contains(err.Error(), " to access ")
}
