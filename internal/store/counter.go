package store

var (
	counterLua = kindLua{sources: read("lib/number", "kinds/counter")}

	changeCounter = counterLua.script("counter", "lib/queue", "lib/dedupe")
	readCounter   = counterLua.script("value")
)

// ChangeCounter runs one of the verbs of ops/counter.lua.
func (o Object) ChangeCounter(verb string, n int64) Request {
	return o.change(changeCounter, verb, itoa(n))
}

// ReadCounter asks for a counter's value.
func (o Object) ReadCounter() Request { return Request{Script: readCounter, Keys: o.keys()} }
