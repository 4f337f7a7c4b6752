//go:build unix

package cli

import (
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/integration/internal/proxy"
)

// Each grandchild here would hold stdout open for longer than process.wait allows.

func TestLossEndsTheWholeGroup(t *testing.T) {
	t.Parallel()
	for _, args := range [][]string{{"lock", "a"}, {"lock", "a", "--shared"}, {"semaphore", "a", "--limit", "2"}} {
		t.Run(strings.Join(args, " "), func(t *testing.T) {
			t.Parallel()
			u, env := newUser(t)
			// The command's own success must not hide the loss.
			p := u.start(sh(`trap 'exit 0' TERM; sh -c 'echo in; exec sleep 60' & wait`, append(args, "--kill-after", "1m")...)...)
			p.expect("in")
			env.Do("DEL", env.Name("a"))
			p.wait().failed(t, 76, "lost")
		})
	}
}

func TestLossKillsAGrandchildThatSurvivesTERM(t *testing.T) {
	t.Parallel()
	u, env := newUser(t)
	p := u.start(sh(`sh -c 'trap "echo asked" TERM; echo in; while :; do sleep 60 & wait; done' & wait`,
		"lock", "a", "--kill-after", "2s")...)
	p.expect("in")
	env.Do("DEL", env.Name("a"))
	p.expect("asked")
	p.wait().failed(t, 76, "lost")
}

// proxied returns the user with a proxy before its standalone server.
func proxied(t *testing.T, u user, env *harness.Env) (user, *proxy.Proxy) {
	t.Helper()
	link := env.Proxy()
	addr, err := link.Addr(env.Nodes()[0].Addr())
	require.NoError(t, err)
	return u.at("redis://" + addr), link
}

func TestSilentServerEndsTheCommand(t *testing.T) {
	t.Parallel()
	direct, env := alone(t, harness.Spec{})
	u, link := proxied(t, direct, env)
	p := u.hold("lock", "a", "--ttl", "2s")
	link.BlackHole()
	p.wait().failed(t, 76, "lost")
}

func TestFailedReleaseKeepsTheCommandsStatus(t *testing.T) {
	t.Parallel()
	direct, env := alone(t, harness.Spec{})
	u, link := proxied(t, direct, env)
	p := u.start(sh("echo in; cat; exit 3", "lock", "a")...)
	p.expect("in")
	link.Cut()
	require.NoError(t, p.stdin.Close())
	p.wait().failed(t, 3, "was not released")
}

func TestNothingOutlivesAKilledRcoord(t *testing.T) {
	t.Parallel()
	u, _ := newUser(t)
	p := u.start(sh(`trap '' TERM HUP USR1; sleep 60 & trap 'echo relayed' USR1; echo in; until wait; do :; done`, "lock", "a")...)
	p.expect("in")
	p.signal(syscall.SIGUSR1)
	p.expect("relayed") // So rcoord is past starting the command.
	require.NoError(t, syscall.Kill(-p.cmd.Process.Pid, syscall.SIGKILL))
	require.Equal(t, result{status: -1}, p.wait())
}

func TestSignalsArePassedOnUnderTheLock(t *testing.T) {
	t.Parallel()
	u, _ := newUser(t)
	signals := []struct {
		name string
		sig  syscall.Signal
	}{
		{"HUP", syscall.SIGHUP}, {"INT", syscall.SIGINT}, {"QUIT", syscall.SIGQUIT},
		{"TERM", syscall.SIGTERM}, {"USR1", syscall.SIGUSR1}, {"USR2", syscall.SIGUSR2},
	}
	p := u.start(sh(`for s in HUP INT QUIT TERM USR1 USR2; do trap "echo $s" $s; done; echo in; until read line; do :; done; exit 5`, "lock", "a")...)
	p.expect("in")
	for _, s := range signals {
		p.signal(s.sig)
		p.expect(s.name)
		require.Equal(t, "lock", u.inspect("a").Kind)
	}
	_, err := p.stdin.Write([]byte("\n"))
	require.NoError(t, err)
	require.Equal(t, result{status: 5}, p.wait())
	require.Equal(t, "free", u.inspect("a").Kind)
}

func TestNohupKeepsHangupFromWaiterAndCommand(t *testing.T) {
	t.Parallel()
	u, _ := newUser(t)
	u.wrapper = []string{"nohup"}
	holder := u.hold("lock", "a")
	waiter := u.queue("lock", "a")
	u.awaitWaiters("a", 1)
	holder.signal(syscall.SIGHUP)
	waiter.signal(syscall.SIGHUP)
	harness.Never(t, 300*time.Millisecond, "the waiter starts or ends", waiter.lines)
	holder.finish()
	waiter.expect("in")
	waiter.finish()
}

func TestLockIsKeptWhileAGrandchildCleansUp(t *testing.T) {
	t.Parallel()
	u, _ := newUser(t)
	p := u.start(sh(`exec 3<&0; sh -c 'trap "echo cleaning; cat <&3; exit" TERM; (echo in; exec sleep 60) & wait' & wait`,
		"lock", "a", "--kill-after", "1m")...)
	p.expect("in")
	next := u.queue("lock", "a")
	u.awaitWaiters("a", 1)
	p.signal(syscall.SIGTERM)
	p.expect("cleaning")
	harness.Never(t, 500*time.Millisecond, "the next command starts", next.lines)
	require.NoError(t, p.stdin.Close())
	require.Equal(t, result{status: 143}, p.wait())
	next.expect("in")
	next.finish()
}

func TestWhatACommandLeavesRunningIsLeftAlone(t *testing.T) {
	t.Parallel()
	u, _ := newUser(t)
	p := u.start(sh(`exec 3<&0; cat <&3 2>/dev/null &`, "lock", "a")...)
	harness.AwaitWithin(t, harness.Patience, "rcoord exits", p.exited)
	require.Equal(t, "free", u.inspect("a").Kind)
	_, err := p.stdin.Write([]byte("alive\n"))
	require.NoError(t, err)
	p.expect("alive")
	p.finish()
}

func TestSignalWhileWaitingExitsAtOnce(t *testing.T) {
	t.Parallel()
	u, _ := newUser(t)
	holder := u.hold("lock", "a")
	u.ok("latch", "set", "l", "1", "--ttl", "1h")
	for _, c := range []struct {
		sig  syscall.Signal
		name string
		args []string
	}{
		{syscall.SIGINT, "a", sh("echo ran", "lock", "a")},
		{syscall.SIGTERM, "a", sh("echo ran", "lock", "a", "--wait", "1h")},
		{syscall.SIGINT, "l", []string{"latch", "wait", "l", "--wait", "1h"}},
	} {
		p := u.start(c.args...)
		u.awaitWaiters(c.name, 1)
		p.signal(c.sig)
		harness.Await(t, "rcoord exits", p.exited)
		require.Equal(t, result{status: 128 + int(c.sig)}, p.wait())
		require.Zero(t, u.inspect(c.name).Waiters, "it has left the queue")
	}
	holder.finish()
}

func TestSignalWhileConnectingExitsAtOnce(t *testing.T) {
	t.Parallel()
	direct, env := alone(t, harness.Spec{})
	u, link := proxied(t, direct, env)
	link.BlackHole()
	p := u.at(u.url + "?dial_timeout=1m").start("list")
	harness.Eventually(t, "it has dialled", func() bool { return link.Conns() > 0 })
	p.signal(syscall.SIGINT)
	harness.Await(t, "rcoord exits", p.exited)
	require.Equal(t, result{status: 130}, p.wait())
}

func TestSuspendedRcoordLeavesNothingRunning(t *testing.T) {
	t.Parallel()
	u, _ := newUser(t)
	p := u.start(sh(`trap '' TSTP; echo $$; exec cat`, "lock", "a", "--ttl", "2s")...)
	command := p.next()
	p.signal(syscall.SIGTSTP)
	for _, pid := range []string{command, strconv.Itoa(p.cmd.Process.Pid)} {
		harness.Eventually(t, "process "+pid+" has stopped", func() bool {
			state, err := exec.Command("ps", "-o", "stat=", "-p", pid).Output()
			require.NoError(t, err)
			return strings.HasPrefix(string(state), "T")
		})
	}
	next := u.hold("lock", "a")
	p.signal(syscall.SIGCONT)
	p.wait().failed(t, 76, "lost")
	next.finish()
}
