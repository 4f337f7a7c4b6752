package harness

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"slices"

	"github.com/redis/rueidis"

	"github.com/rcoord/rcoord"
)

// Job is something that a worker process can do. An error from Run makes it exit with status 1.
type Job struct {
	Name string
	Run  func(*Child) error
}

// Child is a worker process as its Job sees it.
type Child struct {
	// Args are those given to [Env.Worker].
	Args []string

	order order
	stdin *bufio.Scanner
}

func work(encoded string, jobs []Job) error {
	c := &Child{Args: os.Args[1:], stdin: bufio.NewScanner(os.Stdin)}
	if err := json.Unmarshal([]byte(encoded), &c.order); err != nil {
		return fmt.Errorf("%s: %w", workerVariable, err)
	}
	i := slices.IndexFunc(jobs, func(job Job) bool { return job.Name == c.order.Job })
	if i < 0 {
		return fmt.Errorf("harness.Main was given no job named %q", c.order.Job)
	}
	return jobs[i].Run(c)
}

// NewRedis returns a new rueidis client for the test's servers, of the test's flavour.
func (c *Child) NewRedis(tweaks ...Tweak) (rueidis.Client, error) {
	if routes := c.order.Routes; routes != nil {
		tweaks = append(slices.Clip(tweaks), func(option *rueidis.ClientOption) {
			option.DialCtxFn = func(ctx context.Context, node string, dialer *net.Dialer, _ *tls.Config) (net.Conn, error) {
				return dialer.DialContext(ctx, "tcp", routes[node])
			}
		})
	}
	return c.order.Endpoint.connect(tweaks...)
}

// Client returns a new client on a new rueidis client, which lasts as long as the process.
func (c *Child) Client(opts ...rcoord.Option) (*rcoord.Client, error) {
	rdb, err := c.NewRedis()
	if err != nil {
		return nil, err
	}
	return rcoord.New(rdb, opts...)
}

// Say sends the test one line. It is safe for concurrent use.
func (c *Child) Say(format string, args ...any) { fmt.Printf(format+"\n", args...) }

// Hear waits for the test's next line. It reports false once the test has called Wait, or has gone.
func (c *Child) Hear() (string, bool) {
	ok := c.stdin.Scan()
	return c.stdin.Text(), ok
}
