// Package servers starts the benchmark's own ZooKeeper, etcd and PostgreSQL on loopback, each with
// its default durability.
package servers

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/rcoord/rcoord/internal/support/localredis"
)

// ErrNotInstalled is matched by the error for a server that this machine lacks.
var ErrNotInstalled = errors.New("not installed")

const (
	zooKeeperJar = "/usr/share/java/zookeeper.jar"
	startLimit   = time.Minute
	stopLimit    = 5 * time.Second
)

// Server is a running server.
type Server struct {
	Addr   string
	port   string
	dir    string
	cmd    *exec.Cmd
	exited chan struct{}
}

// ZooKeeper starts one ZooKeeper node.
func ZooKeeper(ctx context.Context) (*Server, error) {
	if _, err := os.Stat(zooKeeperJar); err != nil {
		return nil, fmt.Errorf("%s is %w", zooKeeperJar, ErrNotInstalled)
	}
	java, err := Find("java")
	if err != nil {
		return nil, err
	}
	// It accepts connections before it serves them.
	ready := func(ctx context.Context, addr string) error {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
		if err != nil {
			return err
		}
		defer func() { _ = conn.Close() }()
		_ = conn.SetDeadline(time.Now().Add(time.Second))
		_, _ = io.WriteString(conn, "srvr")
		if status, _ := io.ReadAll(conn); !bytes.Contains(status, []byte("Mode: standalone")) {
			return errors.New("not serving yet")
		}
		return nil
	}
	return start(ctx, ready, func(s *Server) (*exec.Cmd, error) {
		config := filepath.Join(s.dir, "zoo.cfg")
		text := "tickTime=2000\nmaxClientCnxns=0\nadmin.enableServer=false\nclientPortAddress=127.0.0.1\n" +
			"clientPort=" + s.port + "\ndataDir=" + s.dir + "\n"
		return exec.Command(java, "-cp", zooKeeperJar, "org.apache.zookeeper.server.ZooKeeperServerMain", config),
			os.WriteFile(config, []byte(text), 0o600)
	})
}

// Etcd starts one etcd member.
func Etcd(ctx context.Context) (*Server, error) {
	etcd, err := Find("etcd")
	if err != nil {
		return nil, err
	}
	return start(ctx, accepts, func(s *Server) (*exec.Cmd, error) {
		peer, err := freeAddr()
		return exec.Command(etcd, "--data-dir", filepath.Join(s.dir, "data"),
			"--listen-client-urls", "http://"+s.Addr, "--advertise-client-urls", "http://"+s.Addr,
			"--listen-peer-urls", "http://"+peer, "--initial-advertise-peer-urls", "http://"+peer,
			"--initial-cluster", "default=http://"+peer), err
	})
}

// Postgres starts a PostgreSQL server, for PostgresURL to connect to.
func Postgres(ctx context.Context) (*Server, error) {
	initdb, err := Find("initdb")
	if debian, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb"); len(debian) > 0 {
		initdb, err = debian[len(debian)-1], nil
	}
	if err != nil {
		return nil, err
	}
	ready := func(ctx context.Context, addr string) error {
		conn, err := pgx.Connect(ctx, PostgresURL(addr))
		if err != nil {
			return err
		}
		return conn.Close(ctx)
	}
	return start(ctx, ready, func(s *Server) (*exec.Cmd, error) {
		data := filepath.Join(s.dir, "data")
		create := exec.CommandContext(ctx, initdb, "-D", data, "-U", "bench", "-A", "trust", "--no-sync")
		serve := exec.Command(filepath.Join(filepath.Dir(initdb), "postgres"), "-D", data, "-p", s.port,
			"-c", "listen_addresses=127.0.0.1", "-c", "unix_socket_directories=", "-c", "max_connections=400")
		create.Dir, serve.Dir = s.dir, s.dir
		if err := dropRoot(s.dir, create, serve); err != nil {
			return nil, err
		}
		if out, err := create.CombinedOutput(); err != nil {
			return nil, fmt.Errorf("initdb: %w\n%s", err, out)
		}
		return serve, nil
	})
}

// PostgresURL returns the URL for a server from Postgres, or a proxy to it, at addr.
func PostgresURL(addr string) string {
	return "postgres://bench@" + addr + "/postgres?sslmode=disable"
}

// Find returns the path of a program, or an error that matches ErrNotInstalled.
func Find(program string) (string, error) {
	path, err := exec.LookPath(program)
	if err != nil {
		return "", fmt.Errorf("%s is %w", program, ErrNotInstalled)
	}
	return path, nil
}

// Close stops the server and removes its files.
func (s *Server) Close() {
	if s.cmd != nil {
		_ = s.cmd.Process.Signal(os.Interrupt)
		select {
		case <-s.exited:
		case <-time.After(stopLimit):
			_ = s.cmd.Process.Kill()
			<-s.exited
		}
	}
	_ = os.RemoveAll(s.dir)
}

func start(ctx context.Context, ready func(context.Context, string) error, prepare func(*Server) (*exec.Cmd, error)) (_ *Server, err error) {
	s := &Server{exited: make(chan struct{})}
	if s.Addr, err = freeAddr(); err != nil {
		return nil, err
	}
	_, s.port, _ = net.SplitHostPort(s.Addr)
	if s.dir, err = os.MkdirTemp("", "rcoord-bench-"); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			s.Close()
		}
	}()
	cmd, err := prepare(s)
	if err != nil {
		return nil, err
	}
	log, err := os.Create(filepath.Join(s.dir, "output"))
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }()
	cmd.Stdout, cmd.Stderr = log, log
	if err := localredis.StartChild(cmd, func(error) { close(s.exited) }); err != nil {
		return nil, err
	}
	s.cmd = cmd

	ctx, cancel := context.WithTimeout(ctx, startLimit)
	defer cancel()
	for ready(ctx, s.Addr) != nil {
		select {
		case <-time.After(50 * time.Millisecond):
			continue
		case <-s.exited:
		case <-ctx.Done():
		}
		out, _ := os.ReadFile(log.Name())
		return nil, fmt.Errorf("%s did not start:\n%s", cmd.Path, out)
	}
	return s, nil
}

func accepts(ctx context.Context, addr string) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return err
	}
	return conn.Close()
}

func freeAddr() (string, error) {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return "127.0.0.1:" + strconv.Itoa(ln.Addr().(*net.TCPAddr).Port), ln.Close()
}
