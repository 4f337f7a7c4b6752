package model

import (
	"slices"
	"strconv"
)

// A set is kept as a hash without values.

func (e *entry) has(field string) bool {
	_, found := e.values[field]
	return found
}

func (e *entry) field(name string) Reply { return optional(e.values[name], e.has(name)) }

func (e *entry) fieldsAndValues() []string {
	texts := make([]string, 0, 2*len(e.items))
	for _, field := range e.items {
		texts = append(texts, field, e.values[field])
	}
	return texts
}

// put reports whether the field is new.
func (e *entry) put(field, value string) bool {
	if e.values == nil {
		e.values = map[string]string{}
	}
	added := !e.has(field)
	if added {
		e.items = append(e.items, field)
	}
	e.values[field] = value
	return added
}

// pick answers HRANDFIELD or ZRANDMEMBER for n items. Taking turns stands in for chance.
func (r *Redis) pick(a []string, n int, item func(i int) (name, value Reply)) Reply {
	r.picks++
	if len(a) == 2 {
		if n == 0 {
			return Reply{}
		}
		name, _ := item(r.picks % n)
		return name
	}
	wanted, reply := int(parseInt(a[2])), Reply{Kind: Array}
	if wanted < 0 {
		panic(lacks(a))
	}
	if len(a) > 3 {
		reply.Kind = Pairs
	}
	for i := range min(wanted, n) {
		name, value := item((r.picks + i) % n)
		if reply.Items = append(reply.Items, name); reply.Kind == Pairs {
			reply.Items = append(reply.Items, value)
		}
	}
	return reply
}

func (r *Redis) hrandfield(a []string) Reply {
	e := r.find(a[1], "hash")
	return r.pick(a, len(e.items), func(i int) (Reply, Reply) { return bulk(e.items[i]), e.field(e.items[i]) })
}

func (r *Redis) hset(a []string) Reply {
	if len(a)%2 == 1 {
		return failure(wrongArity(a))
	}
	e := r.find(a[1], "hash")
	before := len(e.items)
	for i := 2; i < len(a); i += 2 {
		e.put(a[i], a[i+1])
	}
	r.save(e)
	return integer(len(e.items) - before)
}

func (r *Redis) hsetnx(a []string) Reply {
	if r.find(a[1], "hash").has(a[2]) {
		return integer(0)
	}
	return r.hset(a)
}

func (r *Redis) hincrby(a []string) Reply {
	n, e := parseInt(a[3]), r.find(a[1], "hash")
	if e.has(a[2]) {
		n = sum(parseIntOr(e.values[a[2]], "ERR hash value is not an integer"), n)
	}
	e.put(a[2], strconv.FormatInt(n, 10))
	r.save(e)
	return integer(n)
}

func (r *Redis) sadd(a []string) Reply {
	e := r.find(a[1], "set")
	return r.saveIf(e, count(a[2:], func(name string) bool { return e.put(name, "") }))
}

func (r *Redis) dropFields(a []string, form string) Reply {
	e := r.find(a[1], form)
	return r.saveIf(e, count(a[2:], func(field string) bool {
		if !e.has(field) {
			return false
		}
		i := slices.Index(e.items, field)
		e.items = slices.Delete(e.items, i, i+1)
		delete(e.values, field)
		return true
	}))
}
