package model

import (
	"regexp"
	"strings"

	lua "github.com/yuin/gopher-lua"
)

var classes = map[byte]string{
	'a': "alpha", 'c': "cntrl", 'd': "digit", 'l': "lower", 'p': "punct", 's': "space", 'u': "upper", 'w': "alnum", 'x': "xdigit",
}

// matchOr is string.match with each pattern compiled once; gopher-lua's, which is left the rare
// cases, compiles it at every call. It also answers nil where that one answers nothing.
func matchOr(general lua.LGFunction) lua.LGFunction {
	known := map[string]*regexp.Regexp{}
	return func(l *lua.LState) int {
		text, pattern := l.CheckString(1), l.CheckString(2)
		re, found := known[pattern]
		if !found {
			re = translate(pattern)
			known[pattern] = re
		}
		if re == nil || l.GetTop() > 2 || strings.ContainsFunc(text, func(c rune) bool { return c > 0x7f }) {
			if n := general(l); n > 0 {
				return n
			}
		} else if captures := re.FindStringSubmatch(text); captures != nil {
			captures = captures[min(1, len(captures)-1):]
			for _, capture := range captures {
				l.Push(lua.LString(capture))
			}
			return len(captures)
		}
		l.Push(lua.LNil)
		return 1
	}
}

// translate returns a Lua pattern as a regular expression, or nil if it is not a simple one.
func translate(pattern string) *regexp.Regexp {
	out, inSet, repeatable := "(?s)", false, false
	for i := 0; i < len(pattern); i++ {
		c, next := pattern[i:i+1], pattern[i+1:min(i+2, len(pattern))]
		switch {
		case c == "%" && next != "":
			i++
			if class := classes[next[0]]; class != "" && inSet {
				c = "[:" + class + ":]"
			} else if class != "" {
				c = "[[:" + class + ":]]"
			} else if c = `\` + next; !strings.Contains("^$()%.[]*+-?", next) {
				return nil
			}
		case c == `\` || c == "%" || c == "(" && next == ")" || c == "[" && inSet:
			return nil
		case inSet || c == "[":
			inSet = c != "]"
		case repeatable && strings.Contains("*+?-", c):
			out, repeatable = out+strings.Replace(c, "-", "*?", 1), false
			continue
		case c == "(" || c == ")" || c == "^" && i == 0 || c == "$" && next == "":
			out, repeatable = out+c, false
			continue
		case c != ".":
			c = regexp.QuoteMeta(c)
		}
		out, repeatable = out+c, true
	}
	re, _ := regexp.Compile(out)
	return re
}
