// Package turns lets goroutines take turns on sets of keys, first come first served.
package turns

import (
	"context"
	"slices"
	"sync"
)

// Table is a mutex for each key that is in use. The zero Table is ready.
type Table struct {
	mu    sync.Mutex
	gates map[string]*gate
}

type gate struct {
	key   string
	taken chan struct{}
	users int // holding or waiting
}

// Take waits until no one else has any of the keys. If it reports false, because ctx or life
// ended first, end is not owed.
func (t *Table) Take(ctx, life context.Context, keys []string) (end func(), ok bool) {
	// In one order, so that overlapping sets cannot deadlock.
	gates := t.join(slices.Compact(slices.Sorted(slices.Values(keys))))
	taken := 0
	end = func() { t.leave(gates, taken) }
	for _, g := range gates {
		select {
		case g.taken <- struct{}{}:
			taken++
			continue
		case <-ctx.Done():
		case <-life.Done():
		}
		end()
		return nil, false
	}
	return end, true
}

func (t *Table) join(keys []string) []*gate {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.gates == nil {
		t.gates = map[string]*gate{}
	}
	gates := make([]*gate, len(keys))
	for i, key := range keys {
		if t.gates[key] == nil {
			t.gates[key] = &gate{key: key, taken: make(chan struct{}, 1)}
		}
		gates[i] = t.gates[key]
		gates[i].users++
	}
	return gates
}

func (t *Table) leave(gates []*gate, taken int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for i, g := range gates {
		if i < taken {
			<-g.taken
		}
		if g.users--; g.users == 0 {
			delete(t.gates, g.key)
		}
	}
}
