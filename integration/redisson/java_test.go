//go:build interop

package redisson

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord/integration/internal/harness"
)

// quickStart spares the cores: these processes are too short-lived for the optimizing compiler.
var quickStart = []string{"-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"}

// build compiles the driver against a version of Redisson, and returns its class path.
func build(t *testing.T, version string) string {
	out := t.TempDir()
	cmd := exec.CommandContext(t.Context(), "mvn", "--batch-mode", "--quiet", "--file", filepath.Join("driver", "pom.xml"),
		"-Dredisson.version="+version, "-Dout="+out, "compiler:compile", "dependency:copy-dependencies")
	cmd.Env = append(os.Environ(), "MAVEN_OPTS="+os.Getenv("MAVEN_OPTS")+" "+strings.Join(quickStart, " "))
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "these tests need Maven and a JDK\n%s", output)
	return filepath.Join(out, "classes") + string(os.PathListSeparator) + filepath.Join(out, "dependency", "*")
}

// jvm is a running driver.
type jvm struct {
	stdin   io.Writer
	logPath string
	serial  atomic.Int64
	pending sync.Map // of chan reply, by request id
}

type reply struct {
	value string
	err   error
}

func startJVM(t *testing.T, classPath string, env *harness.Env) *jvm {
	mode := "single"
	if env.Topology == harness.Cluster {
		mode = "cluster"
	}
	j := &jvm{logPath: filepath.Join(t.TempDir(), "java.log")}
	log, err := os.Create(j.logPath)
	require.NoError(t, err)
	defer log.Close()

	cmd := exec.Command("java", quickStart...)
	cmd.Args = append(cmd.Args, "-cp", classPath, "Driver", mode, env.Nodes()[0].Addr())
	cmd.Stderr = log
	stdin, err := cmd.StdinPipe()
	require.NoError(t, err)
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	j.stdin = stdin

	exited := harness.Go(func() error {
		j.dispatch(stdout)
		return cmd.Wait()
	})
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("Java's log:\n%s", j.log(t))
		}
		require.NoError(t, stdin.Close())
		require.NoError(t, harness.AwaitWithin(t, harness.Patience, "Java has exited", exited))
	})
	return j
}

func (j *jvm) dispatch(stdout io.Reader) {
	for lines := bufio.NewScanner(stdout); lines.Scan(); {
		id, rest, _ := strings.Cut(lines.Text(), "\t")
		status, value, _ := strings.Cut(rest, "\t")
		r := reply{value: value}
		if status != "ok" {
			r = reply{err: fmt.Errorf("in Java: %s", value)}
		}
		if done, ok := j.pending.LoadAndDelete(id); ok {
			done.(chan reply) <- r
		}
	}
}

func (j *jvm) nextID() string { return strconv.FormatInt(j.serial.Add(1), 10) }

func (j *jvm) log(t *testing.T) string {
	text, err := os.ReadFile(j.logPath)
	require.NoError(t, err)
	return string(text)
}

var complaint = regexp.MustCompile(`(?m)^(\[.*?\] (WARN|ERROR) |\S*Exception).*$`)

// complaints returns the warnings, errors and exceptions in Java's log.
func (j *jvm) complaints(t *testing.T) []string { return complaint.FindAllString(j.log(t), -1) }

// thread is a Java thread. Its calls are those of driver/Calls.java.
type thread struct {
	t    *testing.T
	jvm  *jvm
	name string
}

func (j *jvm) thread(t *testing.T) thread { return thread{t, j, j.nextID()} }

// start sends a call, and returns a channel for its reply.
func (th thread) start(verb string, args ...string) <-chan reply {
	id, done := th.jvm.nextID(), make(chan reply, 1)
	th.jvm.pending.Store(id, done)
	if _, err := fmt.Fprintln(th.jvm.stdin, strings.Join(append([]string{id, th.name, verb}, args...), "\t")); err != nil {
		done <- reply{err: err}
	}
	return done
}

// try makes a call that may throw.
func (th thread) try(verb string, args ...string) reply {
	th.t.Helper()
	return harness.AwaitWithin(th.t, harness.Patience, verb+" has returned", th.start(verb, args...))
}

// call makes a call that must not throw, and returns its result as text.
func (th thread) call(verb string, args ...string) string {
	th.t.Helper()
	r := th.try(verb, args...)
	require.NoError(th.t, r.err, "%s %q", verb, args)
	return r.value
}

// expect makes a call that must return want.
func (th thread) expect(want, verb string, args ...string) {
	th.t.Helper()
	require.Equal(th.t, want, th.call(verb, args...), "%s %q", verb, args)
}

func (th thread) number(verb string, args ...string) int64 {
	th.t.Helper()
	n, err := strconv.ParseInt(th.call(verb, args...), 10, 64)
	require.NoError(th.t, err)
	return n
}
