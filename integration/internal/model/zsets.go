package model

import (
	"cmp"
	"math"
	"slices"
	"sort"
	"strconv"
	"strings"
)

type member struct {
	name  string
	score float64
}

func (e *entry) rank(m member) int {
	i, _ := slices.BinarySearchFunc(e.ranked, m, func(a, b member) int {
		return cmp.Or(cmp.Compare(a.score, b.score), strings.Compare(a.name, b.name))
	})
	return i
}

func (e *entry) score(name string) Reply {
	if score, found := e.scores[name]; found {
		return double(score)
	}
	return Reply{}
}

func (e *entry) setScore(name string, score float64) {
	if e.scores == nil {
		e.scores = map[string]float64{}
	}
	e.dropMember(name)
	m := member{name, score + 0} // Adding 0 turns -0 into 0, as a small sorted set does.
	e.scores[name], e.ranked = m.score, slices.Insert(e.ranked, e.rank(m), m)
}

func (e *entry) dropMember(name string) bool {
	score, found := e.scores[name]
	if found {
		i := e.rank(member{name, score})
		e.dropRanks(i, i+1)
	}
	return found
}

func (e *entry) dropRanks(from, to int) int {
	for _, m := range e.ranked[from:to] {
		delete(e.scores, m.name)
	}
	e.ranked = slices.Delete(e.ranked, from, to)
	return to - from
}

func parseScore(s string, otherwise refused) float64 {
	score, err := strconv.ParseFloat(s, 64)
	if err != nil || math.IsNaN(score) {
		panic(otherwise)
	}
	return score
}

const notFloat refused = "ERR value is not a valid float"

// between returns a sorted set, and the bounds of its members between two ranks or scores.
func (r *Redis) between(key, low, high string, byScore bool) (e *entry, from, to int) {
	if !byScore {
		start, stop := parseInt(low), parseInt(high)
		e = r.find(key, "zset")
		from, to = span(start, stop, len(e.ranked))
		return e, from, to
	}
	low, lowOpen := strings.CutPrefix(low, "(")
	high, highOpen := strings.CutPrefix(high, "(")
	const bad = "ERR min or max is not a float"
	least, most := parseScore(low, bad), parseScore(high, bad)
	e = r.find(key, "zset")
	above := func(score float64, orAt bool) int {
		return sort.Search(len(e.ranked), func(i int) bool { return e.ranked[i].score > score || orAt && e.ranked[i].score == score })
	}
	from = above(least, !lowOpen)
	return e, from, max(from, above(most, highOpen))
}

func listed(members []member, withScores bool) Reply {
	reply := Reply{Kind: Array}
	if withScores {
		reply.Kind = Pairs
	}
	for _, m := range members {
		if reply.Items = append(reply.Items, bulk(m.name)); withScores {
			reply.Items = append(reply.Items, double(m.score))
		}
	}
	return reply
}

func (r *Redis) zcount(a []string) Reply {
	_, from, to := r.between(a[1], a[2], a[3], true)
	return integer(to - from)
}

func (r *Redis) zrank(a []string) Reply {
	e := r.find(a[1], "zset")
	if score, found := e.scores[a[2]]; found {
		return integer(e.rank(member{a[2], score}))
	}
	return Reply{}
}

func (r *Redis) zrandmember(a []string) Reply {
	ranked := r.find(a[1], "zset").ranked
	return r.pick(a, len(ranked), func(i int) (Reply, Reply) { return bulk(ranked[i].name), double(ranked[i].score) })
}

func (r *Redis) zrange(a []string, byScore, reverse bool) Reply {
	withScores, general, offset, limit := false, strings.EqualFold(a[0], "ZRANGE"), 0, -1
	for i := 4; i < len(a); i++ {
		switch option := strings.ToUpper(a[i]); {
		case option == "WITHSCORES":
			withScores = true
		case option == "LIMIT" && i+2 < len(a):
			offset, limit = int(parseInt(a[i+1])), int(parseInt(a[i+2]))
			i += 2
		case option == "BYSCORE" && general:
			byScore = true
		case option == "REV" && general:
			reverse = true
		default:
			panic(lacks(a))
		}
	}
	if !byScore && (offset != 0 || limit != -1) {
		panic(lacks(a))
	}
	low, high := a[2], a[3]
	if byScore && reverse {
		low, high = high, low
	}
	e, from, to := r.between(a[1], low, high, byScore)
	if reverse && !byScore {
		from, to = len(e.ranked)-to, len(e.ranked)-from
	}
	members := e.ranked[from:to]
	if reverse {
		members = slices.Clone(members)
		slices.Reverse(members)
	}
	if offset < 0 || offset > len(members) {
		offset = len(members)
	}
	if members = members[offset:]; limit >= 0 && limit < len(members) {
		members = members[:limit]
	}
	return listed(members, withScores)
}

func (r *Redis) zadd(a []string) Reply {
	var nx, xx, gt, lt, ch bool
	pairs := a[2:]
options:
	for ; len(pairs) > 0; pairs = pairs[1:] {
		switch strings.ToUpper(pairs[0]) {
		case "NX":
			nx = true
		case "XX":
			xx = true
		case "GT":
			gt = true
		case "LT":
			lt = true
		case "CH":
			ch = true
		case "INCR":
			panic(lacks(a))
		default:
			break options
		}
	}
	switch {
	case len(pairs) == 0 || len(pairs)%2 == 1:
		panic(syntaxError)
	case nx && xx:
		return failure("ERR XX and NX options at the same time are not compatible")
	case nx && (gt || lt) || gt && lt:
		return failure("ERR GT, LT, and/or NX options at the same time are not compatible")
	}
	members := make([]member, len(pairs)/2)
	for i := range members {
		members[i] = member{pairs[2*i+1], parseScore(pairs[2*i], notFloat)}
	}
	e, changes := r.find(a[1], "zset"), 0
	before := len(e.ranked)
	for _, m := range members {
		old, found := e.scores[m.name]
		if !found && !xx || found && !nx && (m.score > old && !lt || m.score < old && !gt) {
			e.setScore(m.name, m.score)
			changes++
		}
	}
	if changed := r.saveIf(e, changes); ch {
		return changed
	}
	return integer(len(e.ranked) - before)
}

func (r *Redis) zincrby(a []string) Reply {
	by, e := parseScore(a[2], notFloat), r.find(a[1], "zset")
	old, found := e.scores[a[3]]
	if math.IsNaN(old + by) {
		return failure("ERR resulting score is not a number (NaN)")
	}
	if found {
		by += old
	}
	if !found || by != old {
		e.setScore(a[3], by)
		r.save(e)
	}
	return double(by)
}

func (r *Redis) zrem(a []string) Reply {
	e := r.find(a[1], "zset")
	return r.saveIf(e, count(a[2:], e.dropMember))
}

func (r *Redis) zremrange(a []string, byScore bool) Reply {
	e, from, to := r.between(a[1], a[2], a[3], byScore)
	return r.saveIf(e, e.dropRanks(from, to))
}

func (r *Redis) zpopmin(a []string) Reply {
	if len(a) > 3 {
		panic(syntaxError)
	}
	n, e := parseCount(a), r.find(a[1], "zset")
	n = min(n, len(e.ranked))
	reply := listed(e.ranked[:n], true)
	if r.saveIf(e, e.dropRanks(0, n)); len(a) == 2 {
		reply.Kind = Array
	}
	return reply
}
