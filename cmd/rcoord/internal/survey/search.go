package survey

import (
	"context"
	"strings"
	"time"

	"github.com/redis/rueidis"

	"github.com/rcoord/rcoord/internal/keys"
	"github.com/rcoord/rcoord/internal/rediserr"
	"github.com/rcoord/rcoord/internal/sender"
)

const (
	scanCount = 1000
	// anyType makes a scan go through the keys of all types.
	anyType = ""
)

// search collects the main keys that are worth describing.
type search struct {
	rdb     rueidis.Client
	shards  []string // For each primary, a key that is routed to it.
	prefix  string
	pattern Pattern
	effort  Effort
	began   time.Time
	found   map[string]bool
}

// run reads every key that matches, if there are few. Otherwise it asks the server for the types that
// most locks have, and for rcoord's own siblings. It returns the types of which it skipped some keys.
func (s *search) run(ctx context.Context) (skipped []string, err error) {
	glob := s.pattern.scanGlob(s.prefix)
	complete, err := s.scan(ctx, glob, anyType)
	if complete || err != nil {
		return nil, err
	}
	skipped = []string{"string"}
	for _, redisType := range []string{"hash", "zset"} {
		complete, err := s.scan(ctx, glob, redisType)
		if err != nil {
			return nil, err
		}
		if !complete {
			skipped = append(skipped, redisType)
		}
	}
	_, err = s.scan(ctx, glob+":rcoord*:{*", anyType)
	return skipped, err
}

// scan goes through the keys of a type that match glob. It reports whether it reached the end within
// the allowed effort.
func (s *search) scan(ctx context.Context, glob, redisType string) (complete bool, err error) {
	keysLeft := s.effort.Keys
	for _, shard := range s.shards {
		var cursor uint64
		for {
			if keysLeft < 0 || s.outOfTime() {
				return false, nil
			}
			next, keysRead, err := s.readPage(ctx, s.scanCommand(shard, cursor, glob, redisType))
			if err != nil {
				return false, rediserr.Explain(err)
			}
			keysLeft -= keysRead
			if next == 0 {
				break
			}
			cursor = next
		}
	}
	return true, nil
}

func (s *search) outOfTime() bool { return s.effort.Time > 0 && time.Since(s.began) > s.effort.Time }

func (s *search) scanCommand(shard string, cursor uint64, glob, redisType string) rueidis.Completed {
	scan := s.rdb.B().Scan().Cursor(cursor).Match(glob).Count(scanCount)
	if redisType == anyType {
		return scan.Build().SetSlot(shard)
	}
	return scan.Type(redisType).Build().SetSlot(shard)
}

// readPage takes one page of a SCAN. It returns the next cursor, and how many keys it had to read.
func (s *search) readPage(ctx context.Context, scan rueidis.Completed) (next uint64, keysRead int, err error) {
	ctx, cancel := context.WithTimeout(ctx, sender.Patience)
	defer cancel()
	page, err := s.rdb.Do(ctx, scan).AsScanEntry()
	if err != nil {
		return 0, 0, err
	}
	var unknown []string
	for _, key := range page.Elements {
		main := keys.MainOf(key)
		if !s.wants(main) {
			continue
		}
		if key == main {
			unknown = append(unknown, key)
		} else if showsUse(key) {
			s.found[main] = true
		}
	}
	recognised, err := recognise(ctx, s.rdb, unknown)
	for _, key := range recognised {
		s.found[key] = true
	}
	return page.Cursor, len(unknown), err
}

// wants reports whether a main key has a valid name that matches the pattern.
func (s *search) wants(main string) bool {
	name, underPrefix := strings.CutPrefix(main, s.prefix)
	if !underPrefix || name == "" || keys.IsSibling(main) {
		return false
	}
	return s.pattern.matches(name)
}

// showsUse reports whether a sibling is a queue or a meta hash. Either shows that rcoord uses the
// name, even if the main key is absent or is a plain number.
func showsUse(sibling string) bool {
	return strings.HasSuffix(sibling, "-queue") || strings.HasSuffix(sibling, "}:meta")
}

// isKeyDenied reports whether err is the ACL's refusal of a key. SCAN lists such keys too.
func isKeyDenied(err error) bool {
	return err != nil && strings.Contains(err.Error(), "NOPERM ") && strings.Contains(err.Error(), " to access ")
}
