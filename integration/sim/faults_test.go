package sim

import (
	"fmt"
	"strings"
	"time"

	"github.com/rcoord/rcoord/integration/internal/model"
	"github.com/rcoord/rcoord/internal/sender"
	"github.com/rcoord/rcoord/internal/store"
)

// mishap is a fault of one request or message.
type mishap string

const (
	lostRequest mishap = "lost request"
	lostReply   mishap = "lost reply"
	lateRequest mishap = "late request"
	lateReply   mishap = "late reply"
	duplicate   mishap = "duplicate"
	proxyError  mishap = "proxy error"
	abort       mishap = "abort"
	shortfall   mishap = "shortfall"
	lostNews    mishap = "lost message"
	lateNews    mishap = "late message"
	doubleNews  mishap = "double message"
	impatience  mishap = "cancel"
)

var mishaps = []mishap{lostRequest, lostReply, lateRequest, lateReply, duplicate, proxyError, abort, shortfall, lostNews, lateNews, doubleNews, impatience}

// episode is a fault that lasts, of a client or of the server.
type episode struct {
	name  string
	start func(w *world, c *client, d time.Duration)
}

var episodes = []episode{
	{"pause", func(_ *world, c *client, d time.Duration) { c.pause(d) }},
	{"kill", func(w *world, c *client, _ time.Duration) { c.kill(); w.newClient() }},
	{"close", func(w *world, c *client, d time.Duration) { c.shutDown(pick(w, 0, d)); w.newClient() }},
	{"black hole", func(_ *world, c *client, d time.Duration) { c.cutOff(d) }},
	{"reconnect", func(_ *world, c *client, d time.Duration) { c.unsubscribe(d) }},
	{"restart", func(w *world, _ *client, d time.Duration) { w.server.restart(d / 4) }},
	{"script flush", func(w *world, _ *client, _ time.Duration) { w.server.do("SCRIPT", "FLUSH") }},
	{"out of memory", func(w *world, _ *client, d time.Duration) { w.server.refuse(model.OutOfMemory, d) }},
	{"no writes", func(w *world, _ *client, d time.Duration) {
		w.server.refuse(pick(w, model.NoReplicas, model.ReadOnly), d)
	}},
	{"slot move", func(w *world, _ *client, d time.Duration) { w.server.reject(slotMoving, d) }},
	{"rejection", func(w *world, _ *client, d time.Duration) { w.server.reject(pick(w, rejections...), d) }},
}

// replicaEpisodes are for the runs that have a replica.
var replicaEpisodes = []episode{
	{"failover", func(w *world, _ *client, d time.Duration) { w.replica.failOver(d) }},
	{"dead replica", func(w *world, _ *client, d time.Duration) { w.replica.stopFor(dead, d) }},
	{"hung replica", func(w *world, _ *client, d time.Duration) { w.replica.stopFor(hung, pick(w, d, d, 10*s+d)) }},
}

// weather is what the seed has chosen for a run.
type weather struct {
	lasts    time.Duration
	latency  time.Duration // the most, one way
	longest  time.Duration // of episodes
	rates    map[mishap]float64
	episodes []episode
	period   time.Duration // between episodes
	broken   breakage      // of the first client
	mode     store.Mode
	ack      sender.Ack
	lag      time.Duration // the most by which the replica is behind; 0 if there is none

	aimsFailovers bool // they come at chosen writes
}

func (we weather) hasReplica() bool { return we.lag > 0 }

// strictTimeout returns the timeout of WithReplicaAck, by which some calls take longer to fail, or 0.
func (we weather) strictTimeout() time.Duration {
	if we.ack.Strict() {
		return we.ack.Timeout
	}
	return 0
}

// chooseReplication decides whether there is a replica, and how the clients wait for it.
func (we *weather) chooseReplication(w *world) {
	switch lot := w.rng.IntN(100); {
	case lot < 55:
		we.ack = sender.DefaultAck
		we.lag = pick(w, 500*us, 500*us, 4*ms, 4*ms, 100*ms)
	case lot < 75:
		we.ack = sender.DefaultAck
	case lot < 95:
		we.ack = sender.Ack{Replicas: 1, Timeout: pick(w, 50*ms, 500*ms)}
		we.lag = pick(w, 500*us, 4*ms, 4*ms, 30*ms)
	default: // As WithoutReplicaAck.
	}
}

func chooseWeather(w *world) weather {
	we := weather{
		lasts: w.between(3*s, 25*s), latency: pick(w, 200*us, 200*us, 2*ms, 2*ms, 8*ms, 80*ms),
		longest: pick(w, s, 5*s, 5*s, 5*s, 12*s, 12*s, 90*s), rates: map[mishap]float64{}, period: w.between(700*ms, 8*s),
		mode: pick(w, store.Single, store.Single, store.Sharded, store.Broadcast),
	}
	we.chooseReplication(w)
	// Few kinds at a time: with all at once, no call gets far enough to go wrong.
	share := pick(w, 0, 0.1, 0.2, 0.2, 0.35, 0.35, 0.6)
	for _, m := range mishaps {
		if w.chance(share) {
			we.rates[m] = pick(w, 0.02, 0.08, 0.25)
		}
	}
	for _, e := range episodes {
		if w.chance(share * 0.7) {
			we.episodes = append(we.episodes, e)
		}
	}
	for _, e := range replicaEpisodes {
		if we.hasReplica() && w.chance(share) {
			we.episodes = append(we.episodes, e)
		}
	}
	we.aimsFailovers = we.hasReplica() && w.chance(0.35)
	if w.chance(share / 3) {
		we.broken = pick(w, slow, deaf)
	}
	return we
}

func (we weather) String() string {
	parts := []string{fmt.Sprintf("%v with latency %v, mode %s, ack %v, lag %v", we.lasts.Round(ms), we.latency, we.mode, we.ack, we.lag)}
	for _, m := range mishaps {
		if rate := we.rates[m]; rate > 0 {
			parts = append(parts, fmt.Sprintf("%s %g", m, rate))
		}
	}
	for _, e := range we.episodes {
		parts = append(parts, e.name)
	}
	if we.aimsFailovers {
		parts = append(parts, "aimed failovers")
	}
	return strings.Join(parts, ", ")
}

func (w *world) befalls(m mishap) bool { return !w.healed && w.chance(w.weather.rates[m]) }

// latency is the time for one way.
func (w *world) latency() time.Duration { return w.between(w.weather.latency/4, w.weather.latency) }

const maxClients = 12

func (w *world) startFaults() {
	we := &w.weather
	if w.clients[0].broken = we.broken; we.broken != sound {
		w.log(w.clients[0].name, "is %s for good", we.broken)
	}
	if len(we.episodes) == 0 {
		return
	}
	w.every(we.period, func() {
		e, c, d := pick(w, we.episodes...), pick(w, w.clients...), w.between(we.longest/30, we.longest)
		if !c.dead && !c.closing && len(w.clients) < maxClients {
			e.start(w, c, d)
		}
	})
}
