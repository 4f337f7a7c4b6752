package client

import "sync"

// Uncached is a set of keys that are not to be read through the client-side cache. A key can be
// in it for several reasons at the same time. It leaves the set when the last of them has ended.
type Uncached struct {
	mu      sync.RWMutex
	reasons map[string]int // how many each key has
}

// Add puts a key in the set until remove is called, which must happen exactly one time.
func (u *Uncached) Add(key string) (remove func()) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.reasons == nil {
		u.reasons = map[string]int{}
	}
	u.reasons[key]++
	return func() { u.remove(key) }
}

func (u *Uncached) remove(key string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.reasons[key]--
	if u.reasons[key] == 0 {
		delete(u.reasons, key)
	}
	if len(u.reasons) == 0 {
		u.reasons = nil // A map never shrinks, so this is the way to free its memory.
	}
}

// Has reports whether a key is in the set.
func (u *Uncached) Has(key string) bool {
	u.mu.RLock()
	defer u.mu.RUnlock()
	return u.reasons[key] > 0
}
