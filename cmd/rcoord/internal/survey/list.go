package survey

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/redis/rueidis"
	"golang.org/x/sync/errgroup"

	"github.com/rcoord/rcoord/internal/core"
	"github.com/rcoord/rcoord/internal/keys"
	"github.com/rcoord/rcoord/internal/script"
)

const (
	scanCount = 1000
	inFlight  = 32
)

// List returns the entries in use whose names match, sorted by name.
func List(ctx context.Context, c *core.Core, pattern Pattern) ([]Entry, error) {
	shards, err := shardTags(ctx, c.Redis())
	if err != nil {
		return nil, err
	}
	s := search{rdb: c.Redis(), prefix: c.Config().Prefix, pattern: pattern, found: map[string]bool{}}
	for _, tag := range shards {
		if err := s.scan(ctx, tag); err != nil {
			return nil, err
		}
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
		return nil, err
	}
	return slices.DeleteFunc(entries, func(e Entry) bool { return !e.inUse() }), nil
}

// shardTags returns, for each primary, a key that is routed to it.
func shardTags(ctx context.Context, rdb rueidis.Client) ([]string, error) {
	if rdb.Mode() != rueidis.ClientModeCluster {
		return []string{keys.Tag(0)}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, script.Patience)
	defer cancel()
	ranges, err := rdb.Do(ctx, rdb.B().ClusterSlots().Build().ToRetryable()).ToArray()
	if err != nil {
		return nil, script.Explain(err)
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
	prefix  string
	pattern Pattern
	found   map[string]bool
}

func (s *search) scan(ctx context.Context, tag string) error {
	for cursor := uint64(0); ; {
		next, err := s.step(ctx, tag, cursor)
		if cursor = next; err != nil || cursor == 0 {
			return script.Explain(err)
		}
	}
}

func (s *search) step(ctx context.Context, tag string, cursor uint64) (uint64, error) {
	ctx, cancel := context.WithTimeout(ctx, script.Patience)
	defer cancel()
	cmd := s.rdb.B().Scan().Cursor(cursor).Match(s.pattern.wide(s.prefix)).Count(scanCount).Build().SetSlot(tag)
	page, err := s.rdb.Do(ctx, cmd).AsScanEntry()
	if err != nil {
		return 0, err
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
	return page.Cursor, err
}

// outOfBounds reports whether err is the ACL refusing a key. SCAN lists such keys all the same.
func outOfBounds(err error) bool {
	return err != nil && strings.Contains(err.Error(), "NOPERM ") && strings.Contains(err.Error(), " to access ")
}
