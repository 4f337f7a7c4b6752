package model_test

import (
	"bufio"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord/integration/internal/model"
	"github.com/rcoord/rcoord/internal/support/localredis"
)

// twins is a real server and a model, which are given the same commands.
type twins struct {
	t     *testing.T
	conn  net.Conn
	in    *bufio.Reader
	model *model.Redis
}

func newTwins(t *testing.T) *twins {
	if testing.Short() {
		t.Skip("SKIPPED: needs redis-server")
	}
	t.Parallel()
	server, err := localredis.Start(localredis.Config{})
	require.NoError(t, err)
	t.Cleanup(server.Close)
	conn, err := net.Dial("tcp", server.Addr())
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	w := &twins{t: t, conn: conn, in: bufio.NewReader(conn), model: model.New()}
	if hello := w.real("HELLO", "3"); !strings.Contains(hello, "\r\n7.0.") {
		t.Skipf("SKIPPED: the model is of Redis 7.0, and redis-server says %q", hello)
	}
	return w
}

func (w *twins) real(args ...string) string {
	request := model.Reply{Kind: model.Array}
	for _, arg := range args {
		request.Items = append(request.Items, model.Reply{Kind: model.Bulk, Text: arg})
	}
	_, err := w.conn.Write(request.AppendRESP3(nil))
	require.NoError(w.t, err)
	return w.frame()
}

func (w *twins) frame() string {
	frame, err := w.in.ReadString('\n')
	require.NoError(w.t, err)
	n, _ := strconv.Atoi(strings.TrimSpace(frame[1:]))
	switch frame[0] {
	case '$':
		body := make([]byte, n+2)
		_, err = io.ReadFull(w.in, body)
		require.NoError(w.t, err)
		frame += string(body)
	case '%':
		n *= 2
		fallthrough
	case '*', '~':
		for range n {
			frame += w.frame()
		}
	}
	return frame
}

// both requires one reply of the two, but for what time and chance decide.
func (w *twins) both(story string, args ...string) {
	want, got := w.real(args...), string(w.model.Do(time.Now(), args).AppendRESP3(nil))
	blur := func(reply string) string {
		switch ms, _ := strconv.Atoi(strings.TrimSpace(reply[1:])); {
		case slices.Contains(args, "PTTL") && ms > 0:
			return strconv.Itoa((ms + 50_000) / 100_000)
		case (slices.Contains(args, "HRANDFIELD") || slices.Contains(args, "ZRANDMEMBER")) && reply[0] == '$':
			return "one of them"
		case slices.Contains(args, "SMEMBERS") || slices.Contains(args, "16"):
			return fmt.Sprint(slices.Sorted(strings.Lines(reply)))
		}
		return reply
	}
	if blur(want) != blur(got) {
		w.t.Fatalf("%s: %q\nRedis: %q\nmodel: %q", story, args, want, got)
	}
}

// forms are the commands of a history. A word in lower case is drawn from words.
var forms = strings.Split(`DEL k k,UNLINK k,EXISTS k k,TYPE k,PTTL k,PERSIST k,RENAME k k,EXPIRE k ms,PEXPIRE k ms,PEXPIREAT k at,`+
	`GET k,GET,MGET k k,STRLEN k,GETRANGE k i i,SET k v,SET k v if,SET k v PX ms,SET k v if EX ms,SET k v PXAT at,SET k v KEEPTTL,`+
	`SET k v if if,SETNX k v,GETSET k v,MSET k v k v,MSET k v k,APPEND k v,GETDEL k,INCR k,DECR k,INCRBY k n,DECRBY k n,`+
	`HGET k m,HMGET k m m,HEXISTS k m,HLEN k,HKEYS k,HVALS k,HGETALL k,HRANDFIELD k,HRANDFIELD k 16,HRANDFIELD k 16 WITHVALUES,HSET k m v,HSET k m v m v,HSET k m v m,`+
	`HSETNX k m v,HINCRBY k m n,HDEL k m m,SISMEMBER k m,SCARD k,SMEMBERS k,SADD k m m,SREM k m m,`+
	`LLEN k,LRANGE k i i,LINDEX k i,LPUSH k m m,RPUSH k m m m,LPOP k,RPOP k,LPOP k i,RPOP k i,LREM k i m,LTRIM k i i,`+
	`ZSCORE k m,ZMSCORE k m m,ZCARD k,ZCOUNT k b b,ZRANK k m,ZRANDMEMBER k,ZRANDMEMBER k 16 WITHSCORES,ZRANGE k i i,ZRANGE k i i WITHSCORES,ZRANGE k i i REV,`+
	`ZRANGE k b b BYSCORE LIMIT i i,ZREVRANGE k i i,ZRANGEBYSCORE k b b,ZRANGEBYSCORE k b b WITHSCORES LIMIT i i,`+
	`ZREVRANGEBYSCORE k b b LIMIT i i,ZADD k s m,ZADD k s m s m s m,ZADD k z s m,ZADD k z z s m s m,ZINCRBY k s m,ZREM k m m,`+
	`ZPOPMIN k,ZPOPMIN k i,ZREMRANGEBYRANK k i i,ZREMRANGEBYSCORE k b b,PUBLISH m v,SPUBLISH m v,PUBSUB NUMSUB m,PUBSUB SHARDNUMSUB m`, ",")

var words = map[string][]string{
	"k":  {"k1", "k2", "k3"},
	"m":  {"a", "b", "c", "d", ""},
	"v":  {"1", "-7", "text", "", "007", "9223372036854775807"},
	"n":  {"1", "-3", "0", "1.5", "9223372036854775807"},
	"i":  {"0", "0", "1", "2", "-1", "-1", "-2", "9", "-9", "x"},
	"ms": {"1000000", "5000000", "0", "-1", "1.5", "9223372036854775807"},
	"at": {"1", "9000000000000"},
	"if": {"NX", "XX", "GET"},
	"z":  {"NX", "XX", "GT", "LT", "CH"},
	"s":  {"0", "-0", "1", "2", "-2.5", "0.1", "1798000000123456", "1e20", "inf", "-inf", "x"},
	"b":  {"-inf", "-inf", "+inf", "+inf", "0", "(0", "1", "(2", "1798000000123456", "x"},
}

func TestRandomHistoriesMatchRedis(t *testing.T) {
	w := newTwins(t)
	states := []struct {
		refusal model.Refusal
		setting []string
	}{
		{model.OutOfMemory, []string{"maxmemory", "1"}},
		{model.NoReplicas, []string{"min-replicas-to-write", "1"}},
	}
	for seed := range uint64(60) {
		random := rand.New(rand.NewPCG(seed, 0))
		// Most commands of a history are of one type, or nearly all would be WRONGTYPE.
		favourite := "HLZSG"[seed%5]
		draw := func() []string {
			form := forms[random.IntN(len(forms))]
			for tries := 0; tries < 8 && form[0] != favourite; tries++ {
				form = forms[random.IntN(len(forms))]
			}
			args := strings.Fields(form)
			for i, word := range args {
				if choices := words[word]; choices != nil {
					args[i] = choices[random.IntN(len(choices))]
				}
			}
			return args
		}
		w.both("start", "FLUSHALL")
		for step := range 300 {
			story, state := fmt.Sprintf("seed %d, step %d", seed, step), states[random.IntN(len(states))]
			refusing := random.IntN(10) == 0
			if refusing {
				w.model.Refuse = state.refusal
				w.real("CONFIG", "SET", state.setting[0], state.setting[1])
			}
			switch args := draw(); random.IntN(4) {
			case 0:
				w.both(story, append([]string{"EVAL", "return redis.call(unpack(ARGV))", "0"}, args...)...)
			case 1:
				first := draw()
				const two = "local n = ARGV[1] + 1 redis.pcall(unpack(ARGV, 2, n)) return redis.pcall(unpack(ARGV, n + 1))"
				if !slices.ContainsFunc(first, func(s string) bool { return strings.Contains("PTTL HRANDFIELD ZRANDMEMBER SMEMBERS", s) && len(s) > 3 }) {
					w.both(story, slices.Concat([]string{"EVAL", two, "0", strconv.Itoa(len(first))}, first, args)...)
				}
			default:
				w.both(story, args...)
			}
			if refusing {
				w.model.Refuse = model.Nothing
				w.real("CONFIG", "SET", state.setting[0], "0")
			}
		}
	}
}

func TestLuaMatchesRedis(t *testing.T) {
	w := newTwins(t)
	w.both("unknown", "EVALSHA", strings.Repeat("0", 40), "0")
	w.both("too many keys", "EVAL", "return 1", "1")
	for source := range strings.Lines(`return {1, 2.9, -2.9, 'a', true, false, {}, {ok = 'fine'}, {err = 'BAD thing'}, nil, 5}
local t = {} local empty = next(t) == nil t[1], t.a = 'x', 'y' return {empty, #t, t.a, string.format('%d', -2.9), cjson.encode({})}
return {KEYS[1], ARGV[1], #KEYS, #ARGV}
return {tostring(1798000000123456), 1798000000123456 .. '', 'a' .. 1798000000123 .. 0.1 .. -0, string.format('%d', 1798000000123456)}
return {string.format('%d %s %d %d', -0, 'a', 2.9, '12'), string.format('%.0f|%5d|%03d|%x', 2^53, 1, 2, 255), string.format('%s', 1798000000123456)}
return {tonumber('1e3'), tonumber('007'), tonumber(' 5 '), tonumber('ff', 16), tonumber('x') == nil, tonumber('') == nil, tonumber(false) == nil}
return {tonumber('inf') > 2^60, '1798000000' * 1000000 + '10', 7 % -3, math.floor(-0.5), math.max('3', 2)}
redis.call('SET', KEYS[1], 1798000000123456) redis.call('APPEND', KEYS[1], 1e17) redis.call('APPEND', KEYS[1], 0.1) return redis.call('GET', KEYS[1])
return redis.call('HGET', KEYS[1], 'f')
local function f() return redis.call('HGET', KEYS[1], 'f') end local r = f() return r
return redis.pcall('HGET', KEYS[1], 'f').err
return {pcall(redis.call, 'HGET', KEYS[1], 'f')}
return {pcall(function() return 1, 2 end)}
error(redis.pcall('HGET', KEYS[1], 'f').err)
error(redis.pcall('HGET', KEYS[1], 'f'))
error('plain', 0)
return redis.call('GET', {})
return redis.call('GET', nil)
return redis.call('EVAL', 'return 1', 0)
return {redis.error_reply('STALE request'), redis.error_reply('word'), redis.status_reply('x'), redis.sha1hex('a')}
return nothing
something = 1
return cjson.encode({1, 'a/"\\\n\1\127\255', {int = '5'}, {}, false, 1798000000123456, 0.5, cjson.null})
local t = cjson.decode(cjson.encode({{int = '5'}, 'é\255\0', {}, false, 3})) return {t[1].int, t[2], #t[3], t[4], t[5]}
return cjson.decode('[null]')[1] == cjson.null
return {string.match('30 0 0 4 pabcx:1:y', '^(%d+) (%d+) (%d+) (%d+) (.*)$')}
return {string.match('a', '%d') == nil, select('#', string.match('a', '%d')), string.match('ab-1:2:', '^[%x-]+:%d+:'), string.match('-5', '^-?%d+$')}
return {string.match('xay', 'a'), string.match('a.b', '^(.-)%.'), string.match('a]b', '[^%a]'), string.match('ab', '()b'), string.match('k=v', '((%w)=%S)')}
return {string.match('aXb', '%u'), string.match('a$b', 'a$b'), string.match('ab', 'b', -1), string.match('(a)', '%b()'), string.match('a-z', '[b-z]+$')}
return {string.match('0 ', '^(%d+) (.*)$')}
return {string.find('a{b', '{', 1, true), string.find('abc', 'b()'), string.find('abc', 'x') == nil, ('abc'):sub(-2), string.sub('abc', 5), string.byte('a')}
local a, b = 1, 2 a, b = b, a local t = {} t.x, a, b = a, b, a return {a, b, t.x}
local a, b = 1, 2 local function f() a, b = b, a end f() return {a, b}
local t = {} for w in string.gmatch('a b c', '%S+') do table.insert(t, 1, w) end table.sort(t) return {table.concat(t, ','), string.gsub('a.b', '%.', '-')}
return table.concat({1, 1798000000123456, 'a'}, ' ')`) {
		w.both("script", "EVAL", strings.TrimSpace(source), "1", "key", "arg")
	}
}
