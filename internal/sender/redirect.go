package sender

import (
	"context"

	"github.com/redis/rueidis"

	"github.com/rcoord/rcoord/internal/keys"
	"github.com/rcoord/rcoord/internal/task"
	"github.com/rcoord/rcoord/internal/timeheap"
)

// introduce has rueidis learn where a key's slot is going. It follows redirects only on its shared
// connections, and during a move only a missing key is redirected.
func (s *Sender) introduce(ctx context.Context, key string) {
	exists := s.rdb.B().Arbitrary("EXISTS").Keys(keys.Stem(key) + "missing").Build()
	task.Await(ctx, func() rueidis.RedisResult { return s.rdb.Do(ctx, exists) })
}

// forgetRedirects lets the lane's calls, waiting or sent, go by the map again.
func (l *lane) forgetRedirects() {
	for _, queue := range [...]*timeheap.Heap[*Call]{&l.urgent, &l.normal} {
		for c := range queue.All() {
			c.forgetRedirect()
		}
	}
	for _, w := range append([]*wire{l.shared, l.wire}, l.retired...) {
		for _, p := range w.flights {
			for i := range p.attempts {
				if c := p.attempts[i].call; !c.over && c.node == l.addr {
					c.forgetRedirect()
				}
			}
		}
	}
}
