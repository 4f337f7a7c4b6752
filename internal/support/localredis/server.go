// Package localredis starts Redis servers on this machine, for examples, benchmarks and tests.
//
// [Start] runs a redis-server or valkey-server binary on a free loopback port:
//
//	srv, err := localredis.Start(localredis.Config{})
//	defer srv.Close()
//
// [Open] gives an example whatever Redis can be had, and [Connect] connects to it, also from
// a child process that was handed the URL:
//
//	redis, err := localredis.Open()
//	defer redis.Close()
//	fmt.Println("Redis:", redis.Description)
//	rdb, err := localredis.Connect(redis.URL)
package localredis

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
)

const (
	// DefaultBinary is the server that is run unless another is named.
	DefaultBinary = "redis-server"

	host = "127.0.0.1"

	// Ports come from below the range that systems hand to outgoing connections, so that a port
	// stays free while its server restarts. That holds for a Cluster's bus, at port+10000, too.
	firstPort    = 12000
	portCount    = 10000
	portAttempts = 20
)

// Config says how to run a server. The zero value is redis-server from PATH, without persistence.
type Config struct {
	// Binary is the name or path of redis-server or valkey-server.
	Binary string
	// Settings are lines of redis.conf, such as "appendonly yes". They override the defaults.
	Settings []string
	// Sentinel runs the binary as a Sentinel.
	Sentinel bool
	// Kvrocks says that the binary is that server.
	Kvrocks bool
	// TLS makes the port speak TLS only. Settings must name the certificate and key.
	TLS bool
}

// Server is a server process with its port and its directory. Its methods are safe for concurrent use.
type Server struct {
	config Config
	dir    string
	port   int
	// claim is the UDP port of the same number. It keeps the Servers of every process off the
	// port while this one is down, or its clients would reconnect to a stranger.
	claim net.PacketConn

	mu   sync.Mutex
	proc *process
}

// Start starts a server and returns once it accepts connections. On Linux the server dies with
// this process, however that ends.
func Start(config Config) (*Server, error) {
	if config.Binary == "" {
		config.Binary = DefaultBinary
	}
	dir, err := os.MkdirTemp("", "rcoord-redis-")
	if err != nil {
		return nil, err
	}
	s := &Server{config: config, dir: dir}
	for range portAttempts {
		err = s.startOn(firstPort + rand.IntN(portCount)) //nolint:gosec // A port is no secret.
		if !errors.Is(err, errPortTaken) {
			break
		}
	}
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	return s, nil
}

func (s *Server) startOn(port int) (err error) {
	s.port = port
	s.claim, err = net.ListenPacket("udp", s.Addr())
	if err != nil {
		return fmt.Errorf("%w: %w", errPortTaken, err)
	}
	err = s.writeConfig()
	if err == nil {
		err = s.launch()
	}
	if err != nil {
		_ = s.claim.Close()
	}
	return err
}

func (s *Server) configPath() string { return filepath.Join(s.dir, "redis.conf") }

func (s *Server) writeConfig() error {
	lines := []string{"bind " + host, fmt.Sprint("port ", s.port)}
	if s.config.TLS {
		lines = append(lines, "port 0", fmt.Sprint("tls-port ", s.port))
	}
	if s.config.Kvrocks {
		lines = append(lines, "dir "+s.dir, "log-dir stdout", "workers 4")
	} else if !s.config.Sentinel {
		lines = append(lines, `save ""`)
	}
	lines = append(lines, s.config.Settings...)
	return os.WriteFile(s.configPath(), []byte(strings.Join(lines, "\n")+"\n"), 0o600)
}

func (s *Server) launch() error {
	binary, err := exec.LookPath(s.config.Binary)
	if err != nil {
		return err
	}
	binary, err = filepath.Abs(binary)
	if err != nil {
		return err
	}
	cmd := exec.Command(binary, s.configPath()) //nolint:gosec // The caller chooses the server.
	if s.config.Sentinel {
		cmd.Args = append(cmd.Args, "--sentinel")
	}
	if s.config.Kvrocks {
		cmd.Args = []string{binary, "-c", s.configPath()}
	}
	cmd.Dir = s.dir
	s.proc, err = startProcess(cmd)
	return err
}

// Addr returns the server's host:port.
func (s *Server) Addr() string { return net.JoinHostPort(host, strconv.Itoa(s.port)) }

// Port returns the server's port.
func (s *Server) Port() int { return s.port }

// URL returns the server's redis:// or rediss:// URL.
func (s *Server) URL() string {
	if s.config.TLS {
		return "rediss://" + s.Addr()
	}
	return "redis://" + s.Addr()
}

func (s *Server) process() *process {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.proc
}

// Running reports whether the process is alive.
func (s *Server) Running() bool { return s.process().running() }

// Log returns what the latest process has written.
func (s *Server) Log() string { return s.process().output.String() }

// Pid returns the id of the latest process.
func (s *Server) Pid() int { return s.process().cmd.Process.Pid }

// Stop asks the server to shut down, kills it if it does not, and returns once it has gone.
func (s *Server) Stop() { s.process().stop() }

// Kill ends the server as kill -9 does, and returns once it has gone.
func (s *Server) Kill() { s.process().kill() }

// Restart kills the server if it is running, and starts it again with the same port and directory.
// Its data is gone unless Settings turned persistence on.
func (s *Server) Restart() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	old := s.proc
	old.kill()
	err := s.launch()
	if err != nil {
		s.proc = old
	}
	return err
}

// Close kills the server, and gives up its port and its directory. It may be called more than once.
func (s *Server) Close() {
	s.Kill()
	_ = s.claim.Close()
	_ = os.RemoveAll(s.dir) // A temporary directory that stays does no harm.
}
