package listen

import (
	"context"
	"maps"
	"slices"
	"strconv"

	"github.com/redis/rueidis"

	"github.com/rcoord/rcoord/internal/rediserr"
	"github.com/rcoord/rcoord/internal/sender"
	"github.com/rcoord/rcoord/internal/store"
	"github.com/rcoord/rcoord/internal/topology"
)

const batchSize = 512

// job is the work on one entry, as it stood when the link picked it up.
type job struct {
	*entry
	owed  []*Listener // an Up
	down  bool        // tell those a Down first
	leave bool
}

// flush does the urgent work. Its error means that the connection is no good.
func (k *link) flush(wire rueidis.DedicatedClient) error {
	// Apart, because RESP2 cannot mix them in one pipeline.
	var subscriptions, probes []job
	k.hub.mu.Lock()
	for e := range k.urgent {
		j := job{entry: e, owed: slices.Collect(maps.Keys(e.newcomers)), down: e.missed, leave: len(e.listeners) == 0}
		if e.missed {
			j.owed = e.all()
		}
		wasActive := e.active
		e.missed, e.active = false, !j.leave && !e.IsKey()
		clear(e.newcomers)
		if j.leave {
			e.forget()
		}
		switch {
		case j.leave && !wasActive:
		case e.IsKey():
			probes = append(probes, j)
		default:
			subscriptions = append(subscriptions, j)
		}
	}
	k.urgent = map[*entry]struct{}{}
	k.hub.mu.Unlock()

	for _, j := range slices.Concat(subscriptions, probes) {
		if j.down {
			j.tell(j.owed, Event{Signal: Down, Err: topology.ErrDeposed})
		}
	}
	for batch := range slices.Chunk(subscriptions, batchSize) {
		if err := k.subscribe(wire, batch); err != nil {
			return err
		}
	}
	for batch := range slices.Chunk(probes, batchSize) {
		if err := k.probe(wire, batch); err != nil {
			return err
		}
	}
	return nil
}

// subscribe asks even for what the server already has: the confirmation then comes after
// every message published before the newcomers asked.
func (k *link) subscribe(wire rueidis.DedicatedClient, jobs []job) error {
	cmds := make([]rueidis.Completed, len(jobs))
	for i, j := range jobs {
		cmds[i] = j.command(wire.B())
	}
	results, err := k.send(wire, cmds)
	if err != nil {
		return err
	}
	for i, j := range jobs {
		switch err := results[i].Error(); {
		case j.leave || k.postponed(j, err):
		case err != nil:
			j.tell(j.owed, Event{Signal: Refused, Err: err})
		default:
			j.tell(j.owed, Event{Signal: Up})
		}
	}
	return nil
}

func (j job) command(b rueidis.Builder) rueidis.Completed {
	switch {
	case j.Kind == store.Pattern && j.leave:
		return b.Punsubscribe().Pattern(j.Name).Build()
	case j.Kind == store.Pattern:
		return b.Psubscribe().Pattern(j.Name).Build()
	case j.Kind == store.Shard && j.leave:
		return b.Sunsubscribe().Channel(j.Name).Build()
	case j.Kind == store.Shard:
		return b.Ssubscribe().Channel(j.Name).Build()
	case j.leave:
		return b.Unsubscribe().Channel(j.Name).Build()
	default:
		return b.Subscribe().Channel(j.Name).Build()
	}
}

// probe reads each key with tracking, which lasts until the key's next change.
func (k *link) probe(wire rueidis.DedicatedClient, jobs []job) error {
	cmds := make([]rueidis.Completed, 0, 2*len(jobs))
	for _, j := range jobs {
		read := wire.B().Arbitrary(j.Probe.Command).Keys(j.Name)
		if j.Probe.Argument != "" {
			read = read.Args(j.Probe.Argument)
		}
		cmds = append(cmds, wire.B().ClientCaching().Yes().Build(), read.Build())
	}
	results, err := k.send(wire, cmds)
	if err != nil {
		return err
	}
	for i, j := range jobs {
		optIn, read := results[2*i], results[2*i+1]
		if k.postponed(j, optIn.Error()) || k.postponed(j, read.Error()) {
			continue
		}
		if optIn.Error() != nil {
			k.hub.noTracking.Store(true)
			j.tell(j.owed, Event{Signal: Refused, Err: errNoTracking})
			continue
		}
		answer := text(read)
		k.hub.mu.Lock()
		if j.Kind == store.EagerKey || answer != j.answer {
			j.answer = answer
			// Not j.all(): one who came after the probe was sent must not take it for news.
			j.owed = slices.DeleteFunc(slices.Clone(j.all()), func(l *Listener) bool {
				_, late := j.newcomers[l]
				return late
			})
		}
		k.hub.mu.Unlock()
		j.tell(j.owed, Event{Signal: Up, Payload: answer})
	}
	return nil
}

// text gives a probe's answer; for nil, or a key of another type, that is the empty string.
func text(result rueidis.RedisResult) string {
	if n, err := result.ToInt64(); err == nil {
		return strconv.FormatInt(n, 10)
	}
	s, _ := result.ToString() // A RESP3 double reads as a string too.
	return s
}

// postponed has a job done again later if err says that this server cannot do it now.
func (k *link) postponed(j job, err error) bool {
	if err == nil || !rediserr.Classify(err).Outage() {
		return false
	}
	k.hub.mu.Lock()
	j.missed = true
	j.later()
	k.hub.mu.Unlock()
	k.hub.slots.Refresh()
	return true
}

func (k *link) send(wire rueidis.DedicatedClient, cmds []rueidis.Completed) ([]rueidis.RedisResult, error) {
	ctx, cancel := context.WithTimeout(k.ctx, sender.Patience)
	defer cancel()
	results := wire.DoMulti(ctx, cmds...)
	for _, result := range results {
		if err := result.NonRedisError(); err != nil {
			return nil, err
		}
	}
	return results, nil
}
