package harness

import (
	"errors"
	"fmt"

	"github.com/ory/dockertest/v3"
	"github.com/ory/dockertest/v3/docker"
)

const (
	dockerImage, dockerTag = "redis", "7.4-alpine"
	dockerPort             = "6379/tcp"
	// dockerLifetime, in seconds, ends a container whose test binary was killed.
	dockerLifetime = 3600
)

var errNoServer = errors.New("the integration tests need a server: install redis-server (make test does), or start Docker")

func dockerPool() (*dockertest.Pool, error) {
	pool, err := dockertest.NewPool("")
	if err != nil || pool.Client.Ping() != nil {
		return nil, errNoServer
	}
	return pool, nil
}

// HasDocker reports whether a Docker engine answers.
func HasDocker() bool {
	_, err := dockerPool()
	return err == nil
}

// deployInDocker offers one standalone server, which cannot be restarted.
func deployInDocker(spec Spec) (*Deployment, error) {
	if spec.Topology != Standalone || spec.Replicas > 0 {
		return nil, errors.New("replicas, Sentinel and Cluster need redis-server on PATH: Docker offers a single server")
	}
	pool, err := dockerPool()
	if err != nil {
		return nil, err
	}
	container, err := pool.RunWithOptions(&dockertest.RunOptions{
		Repository:   dockerImage,
		Tag:          dockerTag,
		PortBindings: map[docker.Port][]docker.PortBinding{dockerPort: {{HostIP: "127.0.0.1"}}},
	}, func(host *docker.HostConfig) { host.AutoRemove, host.PublishAllPorts = true, false })
	if err != nil {
		return nil, fmt.Errorf("start Redis in Docker: %w", err)
	}
	node := &Node{addr: "127.0.0.1:" + container.GetPort(dockerPort)}
	d := &Deployment{Spec: spec, nodes: []*Node{node}, cleanups: []func(){func() { _ = container.Close() }}}
	d.shape = standalone{d}
	if err = errors.Join(container.Expire(dockerLifetime), pool.Retry(func() error { return node.Run("PING") })); err != nil {
		d.Close()
		return nil, fmt.Errorf("start Redis in Docker: %w", err)
	}
	return d, nil
}
