package localredis

import (
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"
)

const (
	startLimit = 30 * time.Second
	stopLimit  = 5 * time.Second
)

var errPortTaken = errors.New("port is taken")

// readyLine tells that the server is listening. A PING would not: it could be answered by another
// server that won the port, and would need the server's password and certificate.
var readyLine = regexp.MustCompile(`Ready to accept connections|Sentinel ID is`)

// process is one run of a server.
type process struct {
	cmd    *exec.Cmd
	output *output
	exited chan struct{}
}

func startProcess(cmd *exec.Cmd) (*process, error) {
	p := &process{cmd: cmd, output: &output{ready: make(chan struct{})}, exited: make(chan struct{})}
	cmd.Stdout = p.output
	cmd.Stderr = p.output
	// A child that the server forked can outlive it and keep the pipe open.
	cmd.WaitDelay = time.Second
	if err := StartChild(cmd, func(error) { close(p.exited) }); err != nil {
		return nil, err
	}
	select {
	case <-p.output.ready:
		return p, nil
	case <-p.exited:
		if strings.Contains(p.output.String(), "already in use") {
			return nil, fmt.Errorf("%s: %w", cmd.Path, errPortTaken)
		}
		return nil, fmt.Errorf("%s exited at once:\n%s", cmd.Path, p.output)
	case <-time.After(startLimit):
		p.kill()
		return nil, fmt.Errorf("%s was not ready after %v:\n%s", cmd.Path, startLimit, p.output)
	}
}

// StartChild starts cmd so that, on Linux, it dies with this process. It waits for cmd in the
// background and calls exited with the result.
func StartChild(cmd *exec.Cmd, exited func(error)) error {
	dieWithParent(cmd)
	started := make(chan error)
	go func() {
		// The kernel takes the thread that forked for the parent, so that thread has to stay.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			exited(cmd.Wait())
		}
	}()
	return <-started
}

func (p *process) running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

func (p *process) stop() {
	err := p.cmd.Process.Signal(syscall.SIGTERM)
	if err == nil {
		select {
		case <-p.exited:
		case <-time.After(stopLimit):
		}
	}
	p.kill()
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill() // It fails only if the process has gone already.
	<-p.exited
}

// output keeps a server's log, and closes ready when the log says so.
type output struct {
	ready chan struct{}

	mu      sync.Mutex
	text    strings.Builder
	isReady bool
}

func (o *output) Write(b []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.text.Write(b)
	if !o.isReady && readyLine.MatchString(o.text.String()) {
		o.isReady = true
		close(o.ready)
	}
	return len(b), nil
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}
