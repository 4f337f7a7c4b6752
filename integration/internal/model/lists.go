package model

import "slices"

func (r *Redis) lrange(a []string) Reply {
	start, stop, items := parseInt(a[2]), parseInt(a[3]), r.find(a[1], "list").items
	from, to := span(start, stop, len(items))
	return bulks(Array, items[from:to])
}

func (r *Redis) lindex(a []string) Reply {
	if items := r.find(a[1], "list").items; len(items) > 0 {
		if from, to := span(parseInt(a[2]), parseInt(a[2]), len(items)); from < to {
			return bulk(items[from])
		}
	}
	return Reply{}
}

func (r *Redis) push(a []string, left bool) Reply {
	e := r.find(a[1], "list")
	if left {
		e.items = slices.Insert(e.items, 0, a[2:]...)
		slices.Reverse(e.items[:len(a)-2])
	} else {
		e.items = append(e.items, a[2:]...)
	}
	return r.saveIf(e, len(e.items))
}

func (r *Redis) pop(a []string, left bool) Reply {
	if len(a) > 3 {
		return failure(wrongArity(a))
	}
	n, e := parseCount(a), r.find(a[1], "list")
	if len(e.items) == 0 {
		return Reply{}
	}
	n = min(n, len(e.items))
	var popped Reply
	if rest := len(e.items) - n; left {
		popped, e.items = bulks(Array, e.items[:n]), e.items[n:]
	} else {
		popped, e.items = bulks(Array, e.items[rest:]), e.items[:rest]
		slices.Reverse(popped.Items)
	}
	if r.saveIf(e, n); len(a) == 2 {
		return popped.Items[0]
	}
	return popped
}

func (r *Redis) lrem(a []string) Reply {
	limit, e, removed := int(parseInt(a[2])), r.find(a[1], "list"), 0
	if limit < 0 {
		slices.Reverse(e.items)
	}
	e.items = slices.DeleteFunc(e.items, func(item string) bool {
		if item != a[3] || limit != 0 && removed == max(limit, -limit) {
			return false
		}
		removed++
		return true
	})
	if limit < 0 {
		slices.Reverse(e.items)
	}
	return r.saveIf(e, removed)
}

func (r *Redis) ltrim(a []string) Reply {
	start, stop, e := parseInt(a[2]), parseInt(a[3]), r.find(a[1], "list")
	from, to := span(start, stop, len(e.items))
	e.items = e.items[from:to]
	r.save(e)
	return ok
}
