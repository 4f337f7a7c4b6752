package sim

import (
	"fmt"
	"hash/fnv"
	"math"
	"math/rand/v2"
	"runtime/debug"
	"time"

	"github.com/rcoord/rcoord/integration/internal/model"
	"github.com/rcoord/rcoord/internal/timeheap"
)

const (
	us = time.Microsecond
	ms = time.Millisecond
	s  = time.Second

	// drainFor is how long the callers have to finish once the faults have ended.
	drainFor = 5 * time.Minute
	// settleFor outlasts every late copy, lease and pause.
	settleFor = 2 * time.Minute
	maxSteps  = 2_000_000
)

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// workload is the callers of one primitive on one name, and what they are promised.
type workload interface {
	// call makes one call, or one acquire with its work and release, and then calls done.
	call(c *client, done func())
	// ran is told of each of the name's requests that Redis has run, or with nil of a foreign command.
	ran(x *execution)
	// lateStep comes just before Redis runs a copy of a step whose call is over.
	lateStep()
	// restarted is told that Redis has lost everything.
	restarted()
	// promoted is told that the replica has taken over, without the writes since a time. What was
	// given to replica.ifUndone for those has been called.
	promoted(lostSince time.Time)
	// check comes before and after every step.
	check()
	// drain comes every second once the faults have ended, to give waiters what they wait for.
	drain()
	// verify comes last, when all is quiet.
	verify()
	// permanent reports whether one of the name's keys may lack a TTL.
	permanent(key string) bool
}

// base is what every workload has, and the methods that some do not need.
type base struct {
	*world
	key string
}

func (base) lateStep()  {}
func (base) restarted() {}
func (base) check()     {}
func (base) drain()     {}
func (base) verify()    {}

type registration struct {
	name   string
	weight float64
	make   func(base) workload
}

var workloads []registration

// register adds a workload, which gets a share of the seeds by its weight.
func register(name string, weight float64, constructor func(base) workload) bool {
	workloads = append(workloads, registration{name, weight, constructor})
	return true
}

// workloadOf draws lots, so that a new workload leaves the seeds that it does not win as they were.
func workloadOf(seed uint64) (winner registration) {
	best := math.Inf(1)
	for _, r := range workloads {
		h := fnv.New64a()
		_, _ = h.Write([]byte(r.name))
		if lot := rand.New(rand.NewPCG(seed, h.Sum64())).ExpFloat64() / r.weight; lot < best {
			winner, best = r, lot
		}
	}
	return winner
}

// world is one run.
type world struct {
	rng     *rand.Rand
	now     time.Time
	events  timeheap.Heap[func()]
	steps   int
	weather weather
	server  *server
	replica *replica
	clients []*client
	names   []workload
	keys    []string // of the names
	healed  bool     // there are no more faults, and no new calls

	recording  bool
	transcript []string
}

// violation is a broken promise.
type violation struct{ rule, detail string }

func (v *violation) String() string { return v.rule + ": " + v.detail }

// trial is a run that is yet to be made.
type trial struct {
	seed      uint64
	prefix    string // of the keys; it switches on the planted bug of that name
	recording bool   // keep the transcript
	coverage  *model.Coverage
}

func (t trial) run() (w *world, broken *violation) {
	w = &world{rng: rand.New(rand.NewPCG(t.seed, 0)), now: epoch, recording: t.recording}
	defer func() {
		switch p := recover().(type) {
		case nil:
		case *violation:
			broken = p
		default:
			broken = &violation{"panic", fmt.Sprintf("%v\n%s", p, debug.Stack())}
		}
	}()
	w.weather = chooseWeather(w)
	w.server = newServer(w, t.coverage)
	w.replica = newReplica(w)
	kind := workloadOf(t.seed)
	w.log("", "%s; %v", kind.name, w.weather)
	for i := range pick(w, 1, 1, 1, 2) {
		key := fmt.Sprintf(pick(w, "%s%c", "%s%c", "%s{%c}"), t.prefix, 'K'+i)
		w.keys = append(w.keys, key)
		w.names = append(w.names, kind.make(base{w, key}))
	}
	for range pick(w, 1, 2, 2, 3, 3, 4) {
		w.newClient()
	}
	w.startFaults()
	w.runFor(w.weather.lasts)
	w.finish()
	return w, nil
}

// finish ends the faults, and requires that everybody gets on and nothing is left.
func (w *world) finish() {
	w.log("", "the faults end")
	w.healed = true
	for end := w.now.Add(drainFor); ; w.runFor(s) {
		c := w.busyClient()
		if c == nil {
			break
		}
		if w.now.After(end) {
			w.fail("progress", "%s still has %d calls, %s after the faults", c.name, c.busy, drainFor)
		}
		for _, n := range w.names {
			n.drain()
		}
	}
	for _, c := range w.clients {
		if c.broken != sound {
			c.kill()
		}
	}
	w.runFor(settleFor)
	for _, c := range w.clients {
		c.verify()
	}
	for _, n := range w.names {
		n.verify()
	}
	w.server.verify()
}

func (w *world) busyClient() *client {
	for _, c := range w.clients {
		if c.busy > 0 && !c.dead && c.broken == sound {
			return c
		}
	}
	return nil
}

func (w *world) runFor(d time.Duration) {
	end := w.now.Add(d)
	for w.events.Due(end) {
		if w.steps++; w.steps > maxSteps {
			w.fail("progress", "the run has taken %d steps", maxSteps)
		}
		if next := w.events.Next(); next.After(w.now) {
			w.now = next
			w.check()
		}
		w.events.Pop()()
		w.check()
	}
	w.now = end
}

func (w *world) check() {
	for _, n := range w.names {
		n.check()
	}
}

type event = timeheap.Entry[func()]

// after has fn run d from now.
func (w *world) after(d time.Duration, fn func()) *event {
	e := &event{Value: fn}
	w.events.Set(e, w.now.Add(max(d, 0)))
	return e
}

// every has fn run about once in a period, for as long as there are faults.
func (w *world) every(period time.Duration, fn func()) {
	w.after(time.Duration(w.rng.ExpFloat64()*float64(period)), func() {
		if !w.healed {
			fn()
			w.every(period, fn)
		}
	})
}

func (w *world) since(t time.Time) time.Duration { return w.now.Sub(t) }

func (w *world) chance(p float64) bool { return p > 0 && w.rng.Float64() < p }

// between returns a duration of which every order of magnitude is as likely.
func (w *world) between(least, most time.Duration) time.Duration {
	// Without floating point, which processors round differently.
	octaves := 0
	for least<<(octaves+1) < most {
		octaves++
	}
	from := least << w.rng.IntN(octaves+1)
	return from + time.Duration(w.rng.Int64N(int64(max(min(2*from, most)-from, 1))))
}

func pick[T any](w *world, among ...T) T { return among[w.rng.IntN(len(among))] }

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

func (w *world) log(who, format string, args ...any) {
	if w.recording {
		w.transcript = append(w.transcript, fmt.Sprintf("%11s %-5s %s", stamp(w.now), who, abridge(fmt.Sprintf(format, args...))))
	}
}

func stamp(t time.Time) string { return fmt.Sprintf("%.6f", t.Sub(epoch).Seconds()) }

// fail ends the run.
func (w *world) fail(rule, format string, args ...any) {
	v := &violation{rule, abridge(fmt.Sprintf(format, args...))}
	w.log("FAIL", "%v", v)
	panic(v)
}
