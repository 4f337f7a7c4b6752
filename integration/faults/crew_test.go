//go:build unix

package faults

import (
	"encoding/json"
	"sync"

	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/integration/internal/proxy"
)

// crew is the worker processes of a trial, each behind a proxy of its own.
type crew struct {
	env       *harness.Env
	history   *history
	release   string // if not empty, the binary of the veteran
	links     map[int]*proxy.Proxy
	recording sync.WaitGroup

	mu        sync.Mutex
	orders    orders
	processes map[int]*harness.Worker
	told      string // the last line, which a replacement has to hear too
}

func newCrew(env *harness.Env, h *history, o orders, release string) *crew {
	c := &crew{env: env, history: h, release: release, orders: o, links: map[int]*proxy.Proxy{}, processes: map[int]*harness.Worker{}}
	for worker := 1; worker <= workers; worker++ {
		c.links[worker] = env.Proxy()
		c.links[worker].StopLog()
		c.replace(worker)
	}
	return c
}

// isVeteran reports whether the worker runs on the last release.
func (c *crew) isVeteran(worker int) bool { return c.release != "" && worker == workers }

// replace kills the worker's process, if it has one, and starts another.
func (c *crew) replace(worker int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if old := c.processes[worker]; old != nil {
		old.Kill()
	}
	c.orders.Worker = worker
	c.orders.Process++
	o, binary := c.orders, ""
	if c.isVeteran(worker) {
		binary = c.release
	}
	arg, err := json.Marshal(o)
	if err != nil {
		panic(err)
	}
	process := c.env.WorkerFrom(binary, c.links[worker], workJob, string(arg))
	c.processes[worker] = process
	c.recording.Go(func() { c.history.record(process.Lines()) })
	if c.told != "" {
		process.Send(c.told)
	}
}

func (c *crew) process(worker int) *harness.Worker {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.processes[worker]
}

func (c *crew) tell(line string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.told = line
	for _, process := range c.processes {
		process.Send(line)
	}
}

// dismiss kills the processes that are left, and returns once the history has their last words.
func (c *crew) dismiss() {
	for worker := 1; worker <= workers; worker++ {
		c.process(worker).Kill()
	}
	c.recording.Wait()
}
