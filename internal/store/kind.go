// Package store is the state in Redis: the Lua that reads and changes it, and Go functions
// that build each script's request and read its reply. It does no I/O.
//
// A script is put together from lib/prelude.lua, the file in kinds/ that says how one kind of
// primitive is held, lib/queue.lua, and one operation from ops/. The operations on holds and
// tickets are the same for all kinds.
package store

import (
	"embed"
	"slices"
)

//go:embed fast lib kinds ops
var sources embed.FS

// Kind is a way of holding a name.
type Kind struct {
	// Primitive is the name that users know it by.
	Primitive string
	// Leased holds are renewed and released. A grant of another kind is final.
	Leased bool
	// Spends means that a grant uses something up.
	Spends bool

	family   string   // kinds of one family share their queue
	extra    []string // the roles of the keys after the first four
	oneKey   bool     // the main key alone tells who holds it
	intact   *Probe
	channel  string // Redisson's role for the channel that announces changes, if that is what to watch
	preamble []string
	fast     bool // steps, releases and renewals start with the fast paths in fast/

	step, release, renew, extend, rename, fence, exec *Script
}

var (
	hashOwner     = &Probe{Command: "HRANDFIELD"}
	stringValue   = &Probe{Command: "GET"}
	readersMade   = &Probe{Command: "ZSCORE", Argument: "rcoord:readers"}
	semaphoreMade = &Probe{Command: "ZSCORE", Argument: "rcoord:semaphore"}
	keyExists     = &Probe{Command: "EXISTS"}
)

// The kinds.
var (
	Lock = compile(Kind{
		Primitive: "lock", Leased: true, family: "lock", oneKey: true, intact: hashOwner, fast: true,
		preamble: read("lib/shares", "lib/yield", "kinds/lock"),
	})
	SetNX = compile(Kind{
		Primitive: "lock", Leased: true, family: "lock", oneKey: true, intact: stringValue,
		preamble: append([]string{"local STAMPED = false"}, read("lib/shares", "lib/yield", "kinds/setnx")...),
	})
	Timestamp = compile(Kind{
		Primitive: "lock", Leased: true, family: "lock", extra: []string{"meta"}, intact: stringValue,
		preamble: append([]string{"local STAMPED = true"}, read("lib/shares", "lib/yield", "kinds/setnx")...),
	})
	Semaphore = compile(Kind{
		Primitive: "semaphore", Leased: true, family: "semaphore", oneKey: true, intact: semaphoreMade,
		preamble: read("lib/shares", "kinds/semaphore"),
	})
	Counter = compile(Kind{
		Primitive: "counter", Spends: true, family: "counter", extra: []string{"meta"}, channel: "redisson_sc",
		preamble: read("lib/number", "kinds/counter"),
	})
	Latch = compile(Kind{
		Primitive: "latch", family: "latch", extra: []string{"meta", "latch-done"},
		preamble: read("lib/number", "kinds/latch"),
	})
)

func compile(k Kind) *Kind {
	k.step = k.script("step", "lib/queue")
	k.release = k.script("release", "lib/queue")
	k.renew = k.script("renew")
	k.extend = k.script("extend", "lib/queue", "lib/dedupe")
	k.rename = k.script("rename", "lib/queue")
	k.fence = k.script("fence")
	k.exec = k.script("exec", "lib/dedupe")
	return &k
}

// script puts together the operation op, which needs the given libraries.
func (k *Kind) script(op string, libraries ...string) *Script {
	var fastPath []string
	if k.fast && (op == "step" || op == "release" || op == "renew") {
		fastPath = read("fast/" + op)
	} else if op == "release" {
		fastPath = []string{"local dropped"}
	}
	return newScript(op, slices.Concat(fastPath, read("lib/prelude"), k.preamble, read(append(libraries, "ops/"+op)...))...)
}

func read(names ...string) []string {
	texts := make([]string, len(names))
	for i, name := range names {
		text, err := sources.ReadFile(name + ".lua")
		if err != nil {
			panic(err) // A misspelt name, which no test run gets past.
		}
		texts[i] = string(text)
	}
	return texts
}
