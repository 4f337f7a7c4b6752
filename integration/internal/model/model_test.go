package model_test

import (
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord/integration/internal/model"
)

var epoch = time.UnixMilli(1798000000000)

func eval(source string) []string { return []string{"EVAL", source, "0"} }

func TestKeysExpireByTheCallersClock(t *testing.T) {
	r := model.New()
	r.Do(epoch, strings.Fields("SET a 1 PX 100"))
	r.Do(epoch, strings.Fields("HSET b f v"))
	var changed []string
	r.OnChange = func(key string) { changed = append(changed, key) }
	require.Equal(t, []model.Key{
		{Name: "a", Type: "string", TTL: 0, Value: []string{"1"}},
		{Name: "b", Type: "hash", TTL: model.NoTTL, Value: []string{"f", "v"}},
	}, r.Keys(epoch.Add(100*time.Millisecond)))

	next, _ := r.NextExpiry()
	require.Equal(t, 101*time.Millisecond, next.Sub(epoch))
	require.Equal(t, `["1798000000" "101000"]`, r.Do(next, []string{"TIME"}).String())
	require.Equal(t, []string{"a"}, changed)
}

func TestAbortedScriptKeepsItsEarlierWrites(t *testing.T) {
	for n := 1; n <= 4; n++ {
		r := model.New()
		reply, aborted := r.DoAborting(epoch, eval("for i = 1, 3 do redis.call('SET', 'k' .. i, redis.call('TIME')[1]) end"), n)
		require.Equal(t, n <= 3, aborted)
		require.Equal(t, aborted, strings.HasPrefix(reply.Text, model.SlotMoved))
		require.Len(t, r.Keys(epoch), n-1)
	}
}

func TestRestartForgetsKeysAndScripts(t *testing.T) {
	r := model.New()
	bySHA := []string{"EVALSHA", r.Do(epoch, []string{"SCRIPT", "LOAD", "return redis.call('INCR', 'n')"}).Text, "0"}
	require.Equal(t, "1", r.Do(epoch, bySHA).String())
	r.Refuse = model.ReadOnly
	require.Regexp(t, "^-READONLY ", r.Do(epoch, bySHA).String())
	r.Restart()
	require.Regexp(t, "^-NOSCRIPT ", r.Do(epoch, bySHA).String())
	require.Empty(t, r.Keys(epoch))
}

func TestWhatTheModelLacksCannotBeCaught(t *testing.T) {
	for _, args := range [][]string{
		{"XADD", "k"},
		eval("redis.pcall('XADD', 'k')"),
		eval("pcall(redis.call, 'PEXPIRE', 'k', 1, 'GT')"),
		eval("pcall(function() return bit.band(1, 1) end)"),
	} {
		require.Panics(t, func() { model.New().Do(epoch, args) }, "%q", args)
	}
}

func TestCoverageJoinsTheScriptsThatShareAFile(t *testing.T) {
	const library = "local function sign(n)\n  if n < 0 then return -1 end\n  if n == 0 then return 0 end\n  return 1\nend\n"
	var first, second model.Coverage
	r := model.New()
	r.Coverage = &first
	require.Equal(t, "-1", r.Do(epoch, eval(library+"return sign(-5)")).String())
	r.Coverage = &second
	require.Equal(t, "1", r.Do(epoch, eval("\n\n"+library+"return sign(5)")).String())
	first.Merge(&second)
	missed, err := first.Missed(fstest.MapFS{"lib/sign.lua": {Data: []byte(library)}, "unused.lua": {Data: []byte("return 7\n")}})
	require.NoError(t, err)
	require.Equal(t, []model.Branch{
		{File: "lib/sign.lua", Line: 3, Kind: "then", Text: "if n == 0 then return 0 end"},
		{File: "unused.lua", Line: 1, Kind: "file", Text: "return 7"},
	}, missed)
}

func BenchmarkScript(b *testing.B) {
	r := model.New()
	r.Coverage = new(model.Coverage)
	sha := r.Do(epoch, []string{"SCRIPT", "LOAD", `
		local n = string.match(ARGV[1], '^[%x-]+:(%d+):')
		redis.call('HSET', KEYS[1], ARGV[1], '1')
		redis.call('PEXPIRE', KEYS[1], string.format('%d', 3000))
		if redis.call('HDEL', KEYS[1], ARGV[1]) == 1 then redis.pcall('PUBLISH', 'inbox', 'g ' .. n) end
		return {redis.call('TIME')[1], n}`}).Text
	args := []string{"EVALSHA", sha, "1", "key", "0f8fad5b-d9cb-469f-a165-70867728950e:17:host"}
	for b.Loop() {
		if reply := r.Do(epoch, args); reply.Kind != model.Array {
			b.Fatal(reply)
		}
	}
}
