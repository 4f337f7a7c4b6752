package mixed

import (
	"encoding/json"
	"flag"
	"log"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord/integration/internal/harness"
)

const serveJob = "serve"

func TestMain(m *testing.M) {
	// The cases mostly wait, so more of them run at once than there are cores.
	if err := flag.Set("test.parallel", "12"); err != nil {
		log.Fatal(err)
	}
	harness.Main(m, harness.Job{Name: serveJob, Run: serve})
}

// process is the running program, which all the cases share.
type process struct {
	label  string
	worker *harness.Worker

	mu      sync.Mutex
	replies []chan reply // by ID, from 1
}

func launch(t *testing.T, env *harness.Env, binary, label string) *process {
	p := &process{label: label, worker: env.WorkerFrom(binary, nil, serveJob, label)}
	var reading sync.WaitGroup
	reading.Go(func() {
		for line := range p.worker.Lines() {
			var r reply
			if err := json.Unmarshal([]byte(line), &r); err != nil {
				t.Errorf("%s said %q: %v", label, line, err)
				continue
			}
			p.mu.Lock()
			p.replies[r.ID-1] <- r
			p.mu.Unlock()
		}
	})
	t.Cleanup(func() {
		require.NoError(t, p.worker.Wait(), "%s ends", label)
		reading.Wait()
	})
	return p
}

// peer is a process as one case uses it, on one name.
type peer struct {
	*process
	t    *testing.T
	name string
}

func (p peer) start(q request) <-chan reply {
	p.t.Helper()
	answer := make(chan reply, 1)
	p.mu.Lock()
	p.replies = append(p.replies, answer)
	q.ID, q.Name = int64(len(p.replies)), p.name
	p.mu.Unlock()
	line, err := json.Marshal(q)
	require.NoError(p.t, err)
	p.worker.Send(string(line))
	return answer
}

// await returns the reply to a request that succeeds promptly.
func (p peer) await(pending <-chan reply) reply {
	p.t.Helper()
	r := harness.Await(p.t, p.label+" answers", pending)
	require.Empty(p.t, r.Err, p.label)
	return r
}

func (p peer) do(q request) reply {
	p.t.Helper()
	return p.await(p.start(q))
}

// awaitError returns the reply to a request that promptly fails with want, and no other sentinel.
func (p peer) awaitError(want error, pending <-chan reply) reply {
	p.t.Helper()
	r := harness.Await(p.t, p.label+" answers", pending)
	require.Equal(p.t, []string{want.Error()}, r.Is, "%s: %s", p.label, r.Err)
	return r
}

func (p peer) fails(want error, q request) reply {
	p.t.Helper()
	return p.awaitError(want, p.start(q))
}

func (p peer) release(got reply) {
	p.t.Helper()
	p.do(request{Op: "release", Of: got.ID})
}

func (p peer) fence(got reply) int64 {
	p.t.Helper()
	return p.do(request{Op: "fence", Of: got.ID}).N
}

func acquire(kind string, weight int64) request { return request{Op: "acquire", Kind: kind, N: weight} }

func try(kind string, weight int64) request {
	return request{Op: "acquire", Kind: kind, N: weight, Try: true}
}
