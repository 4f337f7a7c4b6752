package listen

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"

	"github.com/redis/rueidis"

	"github.com/rcoord/rcoord/internal/rediserr"
	"github.com/rcoord/rcoord/internal/sender"
	"github.com/rcoord/rcoord/internal/store"
	"github.com/rcoord/rcoord/internal/topology"
)

// batchSize bounds the jobs of one pipeline.
const batchSize = 512

var errNoTracking = errors.New("client-side caching is off")

// job is the work on one entry, as it stood when the subscriber took it.
type job struct {
	*entry
	awaitingUp  []*Listener // the listeners that are told how the job ends
	downFirst   bool        // Those listeners are told Down before the job is sent.
	unsubscribe bool
}

// flush does the urgent work. An error means that the connection cannot be used any more.
func (s *subscriber) flush(conn rueidis.DedicatedClient) error {
	subscriptions, probes := s.takeJobs()
	for _, j := range slices.Concat(subscriptions, probes) {
		if j.downFirst {
			j.tell(j.awaitingUp, Event{Signal: Down, Err: topology.ErrDeposed})
		}
	}
	// RESP2 cannot mix subscriptions and other commands in one pipeline.
	for batch := range slices.Chunk(subscriptions, batchSize) {
		if err := s.subscribe(conn, batch); err != nil {
			return err
		}
	}
	for batch := range slices.Chunk(probes, batchSize) {
		if err := s.probe(conn, batch); err != nil {
			return err
		}
	}
	return nil
}

// takeJobs turns the urgent entries into jobs.
func (s *subscriber) takeJobs() (subscriptions, probes []job) {
	s.hub.mu.Lock()
	defer s.hub.mu.Unlock()
	for e := range s.urgent {
		needsCommand := e.hasListeners() || e.subscribed
		j := e.takeJob()
		if !needsCommand {
			continue
		}
		if e.IsKey() {
			probes = append(probes, j)
		} else {
			subscriptions = append(subscriptions, j)
		}
	}
	s.urgent = map[*entry]struct{}{}
	return subscriptions, probes
}

// takeJob returns the entry's work, and leaves the entry as it will be when that work is done. So
// whatever changes from now on is work for the next job.
func (e *entry) takeJob() job {
	j := job{entry: e, downFirst: e.owesDown, unsubscribe: !e.hasListeners()}
	if e.owesDown {
		j.awaitingUp = e.allListeners()
	} else {
		j.awaitingUp = slices.Collect(maps.Keys(e.newcomers))
	}
	e.owesDown = false
	clear(e.newcomers)
	e.subscribed = e.hasListeners() && !e.IsKey()
	if !e.hasListeners() {
		e.drop()
	}
	return j
}

// subscribe subscribes and unsubscribes. It subscribes even to what the server already has, because
// the confirmation then comes after every message that was published before the newcomers came.
func (s *subscriber) subscribe(conn rueidis.DedicatedClient, jobs []job) error {
	cmds := make([]rueidis.Completed, len(jobs))
	for i, j := range jobs {
		cmds[i] = j.subscriptionCommand(conn.B())
	}
	results, err := s.send(conn, cmds)
	if err != nil {
		return err
	}
	for i, j := range jobs {
		err := results[i].Error()
		switch {
		case j.unsubscribe:
			// No listener is left to tell.
		case isOutage(err):
			s.retryLater(j)
		case err != nil:
			j.tell(j.awaitingUp, Event{Signal: Refused, Err: err})
		default:
			j.tell(j.awaitingUp, Event{Signal: Up})
		}
	}
	return nil
}

func (j job) subscriptionCommand(b rueidis.Builder) rueidis.Completed {
	switch {
	case j.Kind == store.Pattern && j.unsubscribe:
		return b.Punsubscribe().Pattern(j.Name).Build()
	case j.Kind == store.Pattern:
		return b.Psubscribe().Pattern(j.Name).Build()
	case j.Kind == store.Shard && j.unsubscribe:
		return b.Sunsubscribe().Channel(j.Name).Build()
	case j.Kind == store.Shard:
		return b.Ssubscribe().Channel(j.Name).Build()
	case j.unsubscribe:
		return b.Unsubscribe().Channel(j.Name).Build()
	default:
		return b.Subscribe().Channel(j.Name).Build()
	}
}

// probe reads each key with tracking, which lasts until the key's next change.
func (s *subscriber) probe(conn rueidis.DedicatedClient, jobs []job) error {
	cmds := make([]rueidis.Completed, 0, 2*len(jobs))
	for _, j := range jobs {
		read := conn.B().Arbitrary(j.Probe.Command).Keys(j.Name)
		if j.Probe.Argument != "" {
			read = read.Args(j.Probe.Argument)
		}
		cmds = append(cmds, conn.B().ClientCaching().Yes().Build(), read.Build())
	}
	results, err := s.send(conn, cmds)
	if err != nil {
		return err
	}
	for i, j := range jobs {
		optIn := results[2*i]
		read := results[2*i+1]
		switch {
		case isOutage(optIn.Error()) || isOutage(read.Error()):
			s.retryLater(j)
		case optIn.Error() != nil:
			s.hub.noTracking.Store(true)
			j.tell(j.awaitingUp, Event{Signal: Refused, Err: errNoTracking})
		default:
			answer := probeAnswer(read)
			listeners := s.recordAnswer(j, answer)
			j.tell(listeners, Event{Signal: Up, Payload: answer})
		}
	}
	return nil
}

// recordAnswer keeps a probe's answer, and returns the listeners that are to hear it.
func (s *subscriber) recordAnswer(j job, answer string) []*Listener {
	s.hub.mu.Lock()
	defer s.hub.mu.Unlock()
	isNewsForAll := j.Kind == store.EagerKey || answer != j.lastAnswer
	if !isNewsForAll {
		return j.awaitingUp
	}
	j.lastAnswer = answer
	// A listener that came after the probe was sent must not take its answer for news.
	cameAfterProbe := func(l *Listener) bool {
		_, isNewcomer := j.newcomers[l]
		return isNewcomer
	}
	return slices.DeleteFunc(slices.Clone(j.allListeners()), cameAfterProbe)
}

// probeAnswer returns a probe's result as text. For nil, or a key of another type, that is "".
func probeAnswer(result rueidis.RedisResult) string {
	if n, err := result.ToInt64(); err == nil {
		return strconv.FormatInt(n, 10)
	}
	text, _ := result.ToString() // A RESP3 double reads as a string too.
	return text
}

// isOutage reports whether err says that this server cannot do a job now, though it may later.
func isOutage(err error) bool { return err != nil && rediserr.Classify(err).Outage() }

// retryLater has a job done again, by then perhaps on a new primary.
func (s *subscriber) retryLater(j job) {
	s.hub.mu.Lock()
	j.owesDown = true
	j.flushLater()
	s.hub.mu.Unlock()
	s.hub.slots.Refresh()
}

// send sends one pipeline. It fails only if the connection does; Redis's errors are in the results.
func (s *subscriber) send(conn rueidis.DedicatedClient, cmds []rueidis.Completed) ([]rueidis.RedisResult, error) {
	ctx, cancel := context.WithTimeout(s.ctx, sender.Patience)
	defer cancel()
	results := conn.DoMulti(ctx, cmds...)
	for _, result := range results {
		if err := result.NonRedisError(); err != nil {
			return nil, err
		}
	}
	return results, nil
}
