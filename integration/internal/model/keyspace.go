package model

import (
	"container/heap"
	"maps"
	"slices"
	"time"
)

const wrongType refused = "WRONGTYPE Operation against a key holding the wrong kind of value"

// entry is a key with its value. Hashes and sets keep the order of insertion, as small ones do in Redis.
type entry struct {
	key, form string
	expiry    int64 // the last millisecond of its life, or 0
	place     int   // in the heap of expiries

	text   string
	items  []string // a list's, a set's members or a hash's fields
	values map[string]string
	ranked []member
	scores map[string]float64
}

// NoTTL is the TTL of a key that does not expire.
const NoTTL time.Duration = -1

// Key describes a key.
type Key struct {
	Name string
	Type string // as TYPE has it
	TTL  time.Duration
	// Value is a string's text; a list's or set's members; a hash's fields, each before its
	// value; or a sorted set's members, each before its score.
	Value []string
}

// Keys returns all the keys, by name.
func (r *Redis) Keys(now time.Time) []Key {
	r.Expire(now)
	var keys []Key
	for _, name := range slices.Sorted(maps.Keys(r.keys)) {
		key, _ := r.Look(now, name)
		keys = append(keys, key)
	}
	return keys
}

// Look returns a key, if it exists.
func (r *Redis) Look(now time.Time, name string) (Key, bool) {
	r.Expire(now)
	e := r.keys[name]
	if e == nil {
		return Key{}, false
	}
	key := Key{Name: name, Type: e.form, TTL: NoTTL}
	if e.expiry != 0 {
		key.TTL = time.Duration(e.expiry-now.UnixMilli()) * time.Millisecond
	}
	switch e.form {
	case "string":
		key.Value = []string{e.text}
	case "hash":
		key.Value = e.fieldsAndValues()
	case "zset":
		for _, m := range e.ranked {
			key.Value = append(key.Value, m.name, double(m.score).Text)
		}
	default:
		key.Value = slices.Clone(e.items)
	}
	return key, true
}

// Expire removes the keys whose time is up.
func (r *Redis) Expire(now time.Time) {
	r.now = now
	for len(r.expiries) > 0 && r.expiries[0].expiry < now.UnixMilli() {
		r.remove(r.expiries[0].key)
	}
}

// NextExpiry returns the first time at which a key will be gone, if any has a TTL.
func (r *Redis) NextExpiry() (time.Time, bool) {
	if len(r.expiries) == 0 {
		return time.Time{}, false
	}
	return time.UnixMilli(r.expiries[0].expiry + 1), true
}

// find returns the entry at key. If there is none it returns an empty one, which save would add.
func (r *Redis) find(key, form string) *entry {
	e := r.keys[key]
	if e == nil {
		return &entry{key: key, form: form}
	}
	if e.form != form {
		panic(wrongType)
	}
	return e
}

func (r *Redis) exists(key string) bool { return r.keys[key] != nil }

// save records a change to e. An empty collection is deleted.
func (r *Redis) save(e *entry) {
	if e.form != "string" && len(e.items)+len(e.ranked) == 0 {
		r.remove(e.key)
		return
	}
	r.keys[e.key] = e
	r.changed(e.key)
}

// saveIf saves e unless n, the number of changes, is 0. It returns n.
func (r *Redis) saveIf(e *entry, n int) Reply {
	if n > 0 {
		r.save(e)
	}
	return integer(n)
}

func (r *Redis) remove(key string) bool {
	e := r.keys[key]
	if e == nil {
		return false
	}
	r.setExpiry(e, 0)
	delete(r.keys, key)
	r.changed(key)
	return true
}

func (r *Redis) changed(key string) {
	if r.OnChange != nil {
		r.OnChange(key)
	}
}

func (r *Redis) setExpiry(e *entry, expiry int64) {
	if e.expiry != 0 {
		heap.Remove(&r.expiries, e.place)
	}
	if e.expiry = expiry; expiry != 0 {
		heap.Push(&r.expiries, e)
	}
}

// expiries is a heap of the entries that have a TTL.
type expiries []*entry

func (h expiries) Len() int           { return len(h) }
func (h expiries) Less(i, j int) bool { return h[i].expiry < h[j].expiry }

func (h expiries) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].place, h[j].place = i, j
}

func (h *expiries) Push(x any) {
	e := x.(*entry)
	e.place, *h = len(*h), append(*h, e)
}

func (h *expiries) Pop() any {
	e := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return e
}
