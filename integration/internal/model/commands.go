package model

import (
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
)

const syntaxError refused = "ERR syntax error"

// effect is what a command may do to its keys.
type effect uint8

const (
	keyless effect = iota
	reads
	writes
	grows // a write that can take memory
)

type command struct {
	arity  int // as Redis has it: the number of words, or minus the least number
	effect effect
	run    func(r *Redis, args []string) Reply
}

var commands map[string]*command

func init() {
	commands = map[string]*command{
		"PING":     {1, keyless, func(*Redis, []string) Reply { return Reply{Kind: Status, Text: "PONG"} }},
		"TIME":     {1, keyless, (*Redis).time},
		"PUBLISH":  {3, keyless, func(r *Redis, a []string) Reply { return r.publish(a, false) }},
		"SPUBLISH": {3, keyless, func(r *Redis, a []string) Reply { return r.publish(a, true) }},
		"PUBSUB":   {-2, keyless, (*Redis).pubsub},
		"EVAL":     {-3, keyless, func(r *Redis, a []string) Reply { return r.eval(a, true) }},
		"EVALSHA":  {-3, keyless, func(r *Redis, a []string) Reply { return r.eval(a, false) }},
		"SCRIPT":   {-2, keyless, (*Redis).script},

		"DEL":       {-2, writes, (*Redis).del},
		"UNLINK":    {-2, writes, (*Redis).del},
		"FLUSHALL":  {1, writes, (*Redis).flushAll},
		"EXISTS":    {-2, reads, (*Redis).countKeys},
		"TYPE":      {2, reads, (*Redis).typeOf},
		"PTTL":      {2, reads, (*Redis).pttl},
		"PERSIST":   {2, writes, (*Redis).persist},
		"RENAME":    {3, writes, (*Redis).rename},
		"EXPIRE":    {-3, writes, func(r *Redis, a []string) Reply { return r.expire(a, r.now.UnixMilli(), 1000) }},
		"PEXPIRE":   {-3, writes, func(r *Redis, a []string) Reply { return r.expire(a, r.now.UnixMilli(), 1) }},
		"PEXPIREAT": {-3, writes, func(r *Redis, a []string) Reply { return r.expire(a, 0, 1) }},

		"GET":      {2, reads, (*Redis).get},
		"MGET":     {-2, reads, (*Redis).mget},
		"STRLEN":   {2, reads, func(r *Redis, a []string) Reply { return integer(len(r.find(a[1], "string").text)) }},
		"GETRANGE": {4, reads, (*Redis).getRange},
		"SET":      {-3, grows, (*Redis).set},
		"SETNX":    {3, grows, func(r *Redis, a []string) Reply { return boolean(r.set(append(a[:3:3], "NX")).Kind != Nil) }},
		"GETSET":   {3, grows, func(r *Redis, a []string) Reply { return r.set(append(a[:3:3], "GET")) }},
		"MSET":     {-3, grows, (*Redis).mset},
		"APPEND":   {3, grows, (*Redis).appendText},
		"GETDEL":   {2, writes, (*Redis).getDel},
		"INCR":     {2, grows, func(r *Redis, a []string) Reply { return r.add(a[1], 1) }},
		"DECR":     {2, grows, func(r *Redis, a []string) Reply { return r.add(a[1], -1) }},
		"INCRBY":   {3, grows, func(r *Redis, a []string) Reply { return r.add(a[1], parseInt(a[2])) }},
		"DECRBY":   {3, grows, func(r *Redis, a []string) Reply { return r.add(a[1], -parseInt(a[2])) }},

		"HGET":       {3, reads, func(r *Redis, a []string) Reply { return r.find(a[1], "hash").field(a[2]) }},
		"HMGET":      {-3, reads, func(r *Redis, a []string) Reply { return each(a[2:], r.find(a[1], "hash").field) }},
		"HEXISTS":    {3, reads, func(r *Redis, a []string) Reply { return boolean(r.find(a[1], "hash").has(a[2])) }},
		"HLEN":       {2, reads, func(r *Redis, a []string) Reply { return integer(len(r.find(a[1], "hash").items)) }},
		"HKEYS":      {2, reads, func(r *Redis, a []string) Reply { return bulks(Array, r.find(a[1], "hash").items) }},
		"HVALS":      {2, reads, func(r *Redis, a []string) Reply { e := r.find(a[1], "hash"); return each(e.items, e.field) }},
		"HGETALL":    {2, reads, func(r *Redis, a []string) Reply { return bulks(Map, r.find(a[1], "hash").fieldsAndValues()) }},
		"HRANDFIELD": {-2, reads, (*Redis).hrandfield},
		"HSET":       {-4, grows, (*Redis).hset},
		"HSETNX":     {4, grows, (*Redis).hsetnx},
		"HINCRBY":    {4, grows, (*Redis).hincrby},
		"HDEL":       {-3, writes, func(r *Redis, a []string) Reply { return r.dropFields(a, "hash") }},

		"SISMEMBER": {3, reads, func(r *Redis, a []string) Reply { return boolean(r.find(a[1], "set").has(a[2])) }},
		"SCARD":     {2, reads, func(r *Redis, a []string) Reply { return integer(len(r.find(a[1], "set").items)) }},
		"SMEMBERS":  {2, reads, func(r *Redis, a []string) Reply { return bulks(Set, r.find(a[1], "set").items) }},
		"SADD":      {-3, grows, (*Redis).sadd},
		"SREM":      {-3, writes, func(r *Redis, a []string) Reply { return r.dropFields(a, "set") }},

		"LLEN":   {2, reads, func(r *Redis, a []string) Reply { return integer(len(r.find(a[1], "list").items)) }},
		"LRANGE": {4, reads, (*Redis).lrange},
		"LINDEX": {3, reads, (*Redis).lindex},
		"LPUSH":  {-3, grows, func(r *Redis, a []string) Reply { return r.push(a, true) }},
		"RPUSH":  {-3, grows, func(r *Redis, a []string) Reply { return r.push(a, false) }},
		"LPOP":   {-2, writes, func(r *Redis, a []string) Reply { return r.pop(a, true) }},
		"RPOP":   {-2, writes, func(r *Redis, a []string) Reply { return r.pop(a, false) }},
		"LREM":   {4, writes, (*Redis).lrem},
		"LTRIM":  {4, writes, (*Redis).ltrim},

		"ZSCORE":           {3, reads, func(r *Redis, a []string) Reply { return r.find(a[1], "zset").score(a[2]) }},
		"ZMSCORE":          {-3, reads, func(r *Redis, a []string) Reply { return each(a[2:], r.find(a[1], "zset").score) }},
		"ZCARD":            {2, reads, func(r *Redis, a []string) Reply { return integer(len(r.find(a[1], "zset").ranked)) }},
		"ZCOUNT":           {4, reads, (*Redis).zcount},
		"ZRANK":            {3, reads, (*Redis).zrank},
		"ZRANDMEMBER":      {-2, reads, (*Redis).zrandmember},
		"ZRANGE":           {-4, reads, func(r *Redis, a []string) Reply { return r.zrange(a, false, false) }},
		"ZREVRANGE":        {-4, reads, func(r *Redis, a []string) Reply { return r.zrange(a, false, true) }},
		"ZRANGEBYSCORE":    {-4, reads, func(r *Redis, a []string) Reply { return r.zrange(a, true, false) }},
		"ZREVRANGEBYSCORE": {-4, reads, func(r *Redis, a []string) Reply { return r.zrange(a, true, true) }},
		"ZADD":             {-4, grows, (*Redis).zadd},
		"ZINCRBY":          {4, grows, (*Redis).zincrby},
		"ZREM":             {-3, writes, (*Redis).zrem},
		"ZPOPMIN":          {-2, writes, (*Redis).zpopmin},
		"ZREMRANGEBYRANK":  {4, writes, func(r *Redis, a []string) Reply { return r.zremrange(a, false) }},
		"ZREMRANGEBYSCORE": {4, writes, func(r *Redis, a []string) Reply { return r.zremrange(a, true) }},
	}
}

func lookUp(name string) *command {
	c := commands[strings.ToUpper(name)]
	if c == nil {
		panic(unsupported(name))
	}
	return c
}

func (c *command) accepts(args []string) bool {
	return len(args) == c.arity || c.arity < 0 && len(args) >= -c.arity
}

// keysOf returns the keys of a command that reads.
func (c *command) keysOf(args []string) []string {
	if c == commands["EXISTS"] || c == commands["MGET"] {
		return args[1:]
	}
	return args[1:2]
}

func each(names []string, answer func(string) Reply) Reply {
	items := make([]Reply, len(names))
	for i, name := range names {
		items[i] = answer(name)
	}
	return Reply{Kind: Array, Items: items}
}

func count(names []string, test func(string) bool) (n int) {
	for _, name := range names {
		if test(name) {
			n++
		}
	}
	return n
}

func parseInt(s string) int64 { return parseIntOr(s, "ERR value is not an integer or out of range") }

func parseIntOr(s string, otherwise refused) int64 {
	n, err := strconv.ParseInt(s, 10, 64)
	if err != nil || s[0] == '+' || s != "0" && strings.TrimPrefix(s, "-")[0] == '0' {
		panic(otherwise)
	}
	return n
}

// parseCount reads the optional number of items to pop.
func parseCount(args []string) int {
	if len(args) == 2 {
		return 1
	}
	const negative = "ERR value is out of range, must be positive"
	n := parseIntOr(args[2], negative)
	if n < 0 {
		panic(refused(negative))
	}
	return int(n)
}

func sum(a, b int64) int64 {
	if b > 0 && a > math.MaxInt64-b || b < 0 && a < math.MinInt64-b {
		panic(refused("ERR increment or decrement would overflow"))
	}
	return a + b
}

// span turns an inclusive range, in which -1 is the last, into the bounds of a slice of length n.
func span(start, stop int64, n int) (from, to int) {
	if start < 0 {
		start += int64(n)
	}
	if stop < 0 {
		stop += int64(n)
	}
	start, stop = max(start, 0), min(stop, int64(n)-1)
	if start > stop {
		return 0, 0
	}
	return int(start), int(stop) + 1
}

func (r *Redis) time([]string) Reply {
	return bulks(Array, []string{strconv.FormatInt(r.now.Unix(), 10), strconv.Itoa(r.now.Nanosecond() / 1000)})
}

func (r *Redis) publish(a []string, sharded bool) Reply {
	if r.OnPublish == nil {
		return integer(0)
	}
	return integer(r.OnPublish(Message{Channel: a[1], Payload: a[2], Sharded: sharded}))
}

func (r *Redis) pubsub(a []string) Reply {
	sharded := strings.EqualFold(a[1], "SHARDNUMSUB")
	if !sharded && !strings.EqualFold(a[1], "NUMSUB") {
		panic(lacks(a))
	}
	reply := Reply{Kind: Array}
	for _, channel := range a[2:] {
		n := 0
		if r.Subscribers != nil {
			n = r.Subscribers(channel, sharded)
		}
		reply.Items = append(reply.Items, bulk(channel), integer(n))
	}
	return reply
}

func (r *Redis) del(a []string) Reply       { return integer(count(a[1:], r.remove)) }
func (r *Redis) countKeys(a []string) Reply { return integer(count(a[1:], r.exists)) }

func (r *Redis) flushAll([]string) Reply {
	count(slices.Sorted(maps.Keys(r.keys)), r.remove)
	return ok
}

func (r *Redis) typeOf(a []string) Reply {
	if e := r.keys[a[1]]; e != nil {
		return Reply{Kind: Status, Text: e.form}
	}
	return Reply{Kind: Status, Text: "none"}
}

func (r *Redis) pttl(a []string) Reply {
	switch e := r.keys[a[1]]; {
	case e == nil:
		return integer(-2)
	case e.expiry == 0:
		return integer(-1)
	default:
		return integer(e.expiry - r.now.UnixMilli())
	}
}

func (r *Redis) persist(a []string) Reply {
	e := r.keys[a[1]]
	if e == nil || e.expiry == 0 {
		return integer(0)
	}
	r.setExpiry(e, 0)
	return r.saveIf(e, 1)
}

func (r *Redis) rename(a []string) Reply {
	e := r.keys[a[1]]
	if e == nil {
		return failure("ERR no such key")
	}
	if expiry := e.expiry; a[1] != a[2] {
		r.remove(a[1])
		r.remove(a[2])
		e.key = a[2]
		r.setExpiry(e, expiry)
		r.save(e)
	}
	return ok
}

// expiryOf returns the time that is n units of so many milliseconds after base.
func expiryOf(name string, base, n, unit int64) int64 {
	if n > (math.MaxInt64-base)/unit || n < math.MinInt64/unit {
		panic(invalidExpiry(name))
	}
	return base + n*unit
}

func invalidExpiry(name string) refused {
	return refused("ERR invalid expire time in '" + strings.ToLower(name) + "' command")
}

func (r *Redis) expire(a []string, base, unit int64) Reply {
	if len(a) > 3 {
		panic(lacks(a)) // So does Redis 6.2.
	}
	expiry, e := expiryOf(a[0], base, parseInt(a[2]), unit), r.keys[a[1]]
	if e == nil || expiry <= r.now.UnixMilli() {
		return boolean(r.remove(a[1]))
	}
	r.setExpiry(e, expiry)
	return r.saveIf(e, 1)
}
