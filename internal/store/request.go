package store

import (
	"crypto/sha1" //nolint:gosec // Redis names scripts by SHA-1.
	"encoding/hex"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/keys"
)

// Window is how late a copy of a request may arrive and still have no effect, and for how long a
// request may be sent again. Redis therefore remembers one for twice as long.
const Window = time.Minute

// Script is a named Lua program.
type Script struct{ Name, Body, SHA string }

func newScript(name string, sources ...string) *Script {
	body := strings.Join(sources, "\n")
	sum := sha1.Sum([]byte(body)) //nolint:gosec // See the import.
	return &Script{Name: name, Body: body, SHA: hex.EncodeToString(sum[:])}
}

// Request is a script with its input. Every script is safe to run twice, by nature or by Once.
//
// A script's arguments are its name, which makes MONITOR and SLOWLOG readable, the [Mode], the
// client's inbox if Inbox is set, and Args.
type Request struct {
	// Script is nil for a plain command, whose words are Args, and whose one key only chooses the node.
	Script *Script
	Keys   []string
	Args   []string
	Inbox  bool
	// Acked makes the request fail unless the replicas that the client waits for have its writes.
	Acked bool
	// AckedOnlyIfStrict limits Acked to the clients with WithReplicaAck.
	AckedOnlyIfStrict bool
	// KeyAlone allows a retry with only the first key while the slot is migrating.
	KeyAlone bool
	// NotIdempotent means that a second run would have a second effect. A script must then be sent InSlot,
	// and a plain command is not sent again.
	NotIdempotent bool
	// Cleanup marks a request that gives something back, reports or invalidates. It goes before new
	// acquires, Shutdown waits for it, and it is sent even after Close.
	Cleanup bool
}

// AsCleanup returns the request with Cleanup set.
func (r Request) AsCleanup() Request {
	r.Cleanup = true
	return r
}

// InSlot returns a script's request in an idempotency slot, which carries one request at a time,
// each with a higher number than the last. Redis keeps only a slot's latest number and reply, so
// its memory grows with a client's concurrency and not with its traffic.
func (r Request) InSlot(slot string, number uint64) Request {
	r.Keys = append(slices.Clip(r.Keys), keys.Stem(r.Keys[0])+"request:"+slot)
	r.Args = append([]string{strconv.FormatUint(number, 10)}, r.Args...)
	return r
}

// Mode tells scripts and subscribers how messages travel.
type Mode string

// The modes.
const (
	Single    Mode = "p" // one primary: PUBLISH
	Broadcast Mode = "b" // a Cluster without sharded pub/sub: PUBLISH, which reaches every node
	Sharded   Mode = "s" // a Cluster with it: SPUBLISH
)

// Value is a reply: a number, a text, or a list of those.
type Value struct {
	Int    int64
	Text   string
	IsText bool
	Items  []Value // not nil for a list
}

// Number returns a number, also one that was sent as text.
func (v Value) Number() int64 {
	if v.IsText {
		v.Int, _ = strconv.ParseInt(v.Text, 10, 64)
	}
	return v.Int
}

func (v Value) unexpected(script string) error {
	return fmt.Errorf("unexpected reply to the script %q: %+v", script, v)
}

// ReasonError is a script's refusal that only its caller understands.
type ReasonError string

func (r ReasonError) Error() string { return string(r) }

// Refusal returns the error for a reason given by one of our scripts.
func Refusal(reason string) error {
	if message, ok := strings.CutPrefix(reason, "INVALID "); ok {
		return errs.Invalid("%s", message)
	}
	return ReasonError(reason)
}

func millis(d time.Duration) string { return itoa(d.Milliseconds()) }

func itoa(n int64) string { return strconv.FormatInt(n, 10) }

// Millis returns a reply's number of milliseconds.
func (v Value) Millis() time.Duration { return time.Duration(v.Number()) * time.Millisecond }
