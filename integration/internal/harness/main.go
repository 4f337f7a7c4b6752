package harness

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/rcoord/rcoord/internal/support/localredis"
)

// leakPatience covers rueidis's delayed refresh of a slot map, which outlives Close.
const leakPatience = 5 * time.Second

// run is what the environment chose for this test binary. Main sets it.
var run *settings

type settings struct {
	topology Topology
	flavour  Flavour
	binary   string // empty means Docker

	starting sync.Once
	shared   *Deployment
	startErr error
}

// Main is the body of TestMain. In a worker process it runs one of jobs instead of the tests.
func Main(m *testing.M, jobs ...Job) {
	if order, ok := os.LookupEnv(workerVariable); ok {
		exit(work(order, jobs))
	}
	flag.Parse()
	var err error
	if run, err = readSettings(); err != nil {
		exit(err)
	}
	code := m.Run()
	if run.shared != nil {
		run.shared.Close()
	}
	if code != 0 {
		os.Exit(code)
	}
	exit(retry(leakPatience, func() error { return goleak.Find() }))
}

func exit(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

func readSettings() (*settings, error) {
	s := &settings{topology: Topology(cmp.Or(os.Getenv("RCOORD_TOPOLOGY"), string(Standalone)))}
	if s.topology != Standalone && s.topology != Sentinel && s.topology != Cluster {
		return nil, fmt.Errorf("RCOORD_TOPOLOGY is %q: want standalone, sentinel or cluster", s.topology)
	}
	var err error
	if s.flavour, err = parseFlavour(os.Getenv("RCOORD_FLAVOUR")); err != nil {
		return nil, err
	}
	chosen := os.Getenv("RCOORD_SERVER")
	if s.binary, err = exec.LookPath(cmp.Or(chosen, localredis.DefaultBinary)); err == nil || testing.Short() {
		return s, nil
	}
	if chosen != "" {
		return nil, fmt.Errorf("RCOORD_SERVER: %w", err)
	}
	_, err = dockerPool()
	return s, err
}

// sharedDeployment starts the servers when a test first needs them.
func (s *settings) sharedDeployment() (*Deployment, error) {
	s.starting.Do(func() {
		if s.binary == "" {
			s.shared, s.startErr = deployInDocker(s.complete(Spec{}))
		} else {
			s.shared, s.startErr = deploy(s.binary, s.complete(Spec{}))
		}
		if s.startErr == nil {
			s.shared.shared = true
		}
	})
	return s.shared, s.startErr
}

// notice makes go test's cache depend on the variables. It sees only what is read while tests run.
func notice() {
	for _, name := range []string{"RCOORD_TOPOLOGY", "RCOORD_SERVER", "RCOORD_FLAVOUR", "PATH"} {
		os.LookupEnv(name)
	}
}

// complete fills in what spec leaves to the run.
func (s *settings) complete(spec Spec) Spec {
	spec.Topology = cmp.Or(spec.Topology, s.topology)
	if spec.Topology != Standalone || s.flavour.Replicas {
		spec.Replicas = max(spec.Replicas, 1)
	}
	return spec
}

// RunTopology returns the topology that RCOORD_TOPOLOGY chose.
func RunTopology() Topology { return run.topology }
