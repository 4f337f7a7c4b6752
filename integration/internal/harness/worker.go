package harness

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord/integration/internal/proxy"
	"github.com/rcoord/rcoord/internal/support/localredis"
)

const (
	workerVariable = "RCOORD_WORKER"
	// lineBacklog is how many lines a worker can say before it has to wait for a reader.
	lineBacklog = 4096
)

// order tells a worker process what to do.
type order struct {
	Job      string
	Endpoint endpoint
	Routes   map[string]string // the proxy's address for each node, if there is a proxy
}

// Worker is a process that runs a [Job]. It is killed when the test ends. What it writes to
// standard error goes to the test's output.
type Worker struct {
	t      testing.TB
	cmd    *exec.Cmd
	stdin  io.WriteCloser
	lines  chan string
	exited chan struct{}
	err    error
}

// Worker starts a process that runs the named job.
func (e *Env) Worker(job string, args ...string) *Worker {
	e.t.Helper()
	return e.WorkerFrom("", nil, job, args...)
}

// ProxiedWorker is Worker with all the process's traffic going through p.
func (e *Env) ProxiedWorker(p *proxy.Proxy, job string, args ...string) *Worker {
	e.t.Helper()
	return e.WorkerFrom("", p, job, args...)
}

// WorkerFrom is ProxiedWorker for another build of this package's tests, such as [BuildOnRelease]
// makes. An empty binary means this one, and a nil p no proxy.
func (e *Env) WorkerFrom(binary string, p *proxy.Proxy, job string, args ...string) *Worker {
	e.t.Helper()
	o := order{Job: job, Endpoint: e.endpoint()}
	if p != nil {
		o.Routes = map[string]string{}
		for _, n := range append(e.Nodes(), e.sentinels...) {
			addr, err := p.Addr(n.addr)
			require.NoError(e.t, err)
			o.Routes[n.addr] = addr
		}
	}
	encoded, err := json.Marshal(o)
	require.NoError(e.t, err)
	if binary == "" {
		binary, err = os.Executable()
		require.NoError(e.t, err)
	}

	w := &Worker{t: e.t, cmd: exec.Command(binary, args...), lines: make(chan string, lineBacklog), exited: make(chan struct{})}
	// The race detector would otherwise sleep for a second at exit.
	w.cmd.Env = append(os.Environ(), workerVariable+"="+string(encoded), "GORACE=atexit_sleep_ms=0 halt_on_error=1")
	w.cmd.Stderr = e.t.Output()
	w.stdin, err = w.cmd.StdinPipe()
	require.NoError(e.t, err)
	// Not StdoutPipe, which Wait closes with the last lines unread.
	stdout, childEnd, err := os.Pipe()
	require.NoError(e.t, err)
	defer childEnd.Close()
	w.cmd.Stdout = childEnd
	go w.read(stdout)
	require.NoError(e.t, localredis.StartChild(w.cmd, func(err error) {
		w.err = err
		close(w.exited)
	}))
	e.onFinish(func() {
		w.Kill()
		for line := range w.lines {
			_ = line // Unread lines would keep the reader from ending.
		}
	})
	return w
}

// read passes on whole lines only: a killed worker may leave half of one.
func (w *Worker) read(stdout io.ReadCloser) {
	defer close(w.lines)
	defer stdout.Close()
	for reader := bufio.NewReader(stdout); ; {
		line, err := reader.ReadString('\n')
		if err != nil {
			return
		}
		w.lines <- line[:len(line)-1]
	}
}

// Lines gives what the worker says. It is closed after the last line of a worker that has ended.
func (w *Worker) Lines() <-chan string { return w.lines }

// Next returns the worker's next line, and fails the test if none comes within [Patience].
// The line is empty if the worker has ended.
func (w *Worker) Next() string {
	w.t.Helper()
	return AwaitWithin(w.t, Patience, "the worker says something", w.lines)
}

// Expect fails the test unless the worker's next line is want.
func (w *Worker) Expect(want string) {
	w.t.Helper()
	require.Equal(w.t, want, w.Next(), "the worker's next line")
}

// Send gives the worker a line to Hear.
func (w *Worker) Send(line string) {
	w.t.Helper()
	_, err := fmt.Fprintln(w.stdin, line)
	require.NoError(w.t, err)
}

// Wait ends the worker's input, and returns how it exited. It fails the test after [Patience].
func (w *Worker) Wait() error {
	w.t.Helper()
	_ = w.stdin.Close() // It is closed already if the worker has exited.
	AwaitWithin(w.t, Patience, "the worker exits", w.exited)
	return w.err
}

// Kill ends the worker as kill -9 does, and returns once it has gone.
func (w *Worker) Kill() {
	_ = w.cmd.Process.Kill() // It fails only if the process has gone already.
	<-w.exited
}

// Terminate sends the worker SIGTERM.
func (w *Worker) Terminate() {
	w.t.Helper()
	require.NoError(w.t, w.cmd.Process.Signal(syscall.SIGTERM))
}

// Pause freezes the worker with SIGSTOP, and returns once it has stopped.
func (w *Worker) Pause() {
	w.t.Helper()
	require.NoError(w.t, pause(w.cmd.Process.Pid))
}

// Resume lets a paused worker go on.
func (w *Worker) Resume() {
	w.t.Helper()
	require.NoError(w.t, resume(w.cmd.Process.Pid))
}
