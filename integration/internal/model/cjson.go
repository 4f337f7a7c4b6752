package model

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	lua "github.com/yuin/gopher-lua"
)

func appendJSON(l *lua.LState, b []byte, value lua.LValue) []byte {
	switch v := value.(type) {
	case lua.LBool, lua.LNumber:
		return append(b, numberAsText(v).String()...)
	case lua.LString:
		return appendQuoted(b, string(v))
	case *lua.LTable:
		return appendTable(l, b, v)
	case *lua.LFunction:
		l.RaiseError("Cannot serialise function: type not supported")
	}
	return append(b, "null"...)
}

func appendQuoted(b []byte, s string) []byte {
	b = append(b, '"')
	for _, c := range []byte(s) {
		if i := strings.IndexByte("\"\\/\b\f\n\r\t", c); i >= 0 {
			b = append(b, '\\', `"\/bfnrt`[i])
		} else if c < ' ' || c == 0x7f {
			b = fmt.Appendf(b, `\u%04x`, c)
		} else {
			b = append(b, c)
		}
	}
	return append(b, '"')
}

func appendTable(l *lua.LState, b []byte, t *lua.LTable) []byte {
	var keys []lua.LValue
	length, object := 0, false
	for key, _ := t.Next(lua.LNil); key != lua.LNil; key, _ = t.Next(key) {
		n, _ := key.(lua.LNumber)
		keys, length, object = append(keys, key), max(length, int(n)), object || n < 1 || n != lua.LNumber(int(n))
	}
	if len(keys) == 0 {
		return append(b, "{}"...)
	}
	if object {
		b = append(b, '{')
		for _, key := range keys {
			b = append(appendQuoted(b, numberAsText(key).String()), ':')
			b = append(appendJSON(l, b, t.RawGet(key)), ',')
		}
		return append(b[:len(b)-1], '}')
	}
	b = append(b, '[')
	for i := range length {
		b = append(appendJSON(l, b, t.RawGetInt(i+1)), ',')
	}
	return append(b[:len(b)-1], ']')
}

// decodeJSON reads each byte as a character of its own, since cjson lets any byte through.
func decodeJSON(l *lua.LState, text string, null lua.LValue) lua.LValue {
	wide := make([]rune, len(text))
	for i := range wide {
		wide[i] = rune(text[i])
	}
	var value any
	if err := json.Unmarshal([]byte(string(wide)), &value); err != nil {
		l.RaiseError("%v", err)
	}
	return fromJSON(l, value, null)
}

func fromJSON(l *lua.LState, value any, null lua.LValue) lua.LValue {
	switch v := value.(type) {
	case bool:
		return lua.LBool(v)
	case float64:
		return lua.LNumber(v)
	case string:
		var narrow []byte
		for _, c := range v {
			if c > 0xff {
				narrow = append(narrow, string(c)...)
			} else {
				narrow = append(narrow, byte(c))
			}
		}
		return lua.LString(narrow)
	case []any:
		t := l.CreateTable(len(v), 0)
		for _, item := range v {
			t.Append(fromJSON(l, item, null))
		}
		return t
	case map[string]any:
		t := l.CreateTable(0, len(v))
		for _, key := range slices.Sorted(maps.Keys(v)) {
			t.RawSet(fromJSON(l, key, null), fromJSON(l, v[key], null))
		}
		return t
	}
	return null
}
