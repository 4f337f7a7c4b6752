package model

import (
	"maps"
	"slices"
)

// Dump is a copy of one key, with the time at which it expires. The zero Dump is a key that does not exist.
type Dump struct{ entry *entry }

// Dump copies a key.
func (r *Redis) Dump(key string) Dump {
	e := r.keys[key]
	if e == nil {
		return Dump{}
	}
	return Dump{e.clone()}
}

// Restore makes a key what it was when it was dumped.
func (r *Redis) Restore(key string, d Dump) {
	r.remove(key)
	if d.entry == nil {
		return
	}
	e := d.entry.clone()
	e.expiry = 0 // It is not in the heap of expiries yet.
	r.save(e)
	r.setExpiry(e, d.entry.expiry)
}

func (e *entry) clone() *entry {
	c := *e
	c.items = slices.Clone(e.items)
	c.values = maps.Clone(e.values)
	c.ranked = slices.Clone(e.ranked)
	c.scores = maps.Clone(e.scores)
	return &c
}
