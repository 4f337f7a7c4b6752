package goredis

import (
	"bufio"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/internal/support/localredis"
)

const shopStock = 30

// replica is a process of the example shop.
type replica struct {
	cmd    *exec.Cmd
	url    string
	lines  chan string
	exited chan error
}

// shopOn builds the shop, and returns what starts a replica of it.
func shopOn(t *testing.T, env *harness.Env) func(flags ...string) *replica {
	program := filepath.Join(t.TempDir(), "shop")
	out, err := exec.CommandContext(t.Context(), "go", "build", "-buildvcs=false", "-o", program, "github.com/rcoord/rcoord/rcoordgoredis/examples/shop").CombinedOutput()
	require.NoError(t, err, "%s", out)
	return func(flags ...string) *replica {
		flags = append(flags, "-redis", env.URL(), "-listen", "127.0.0.1:0", "-stock", strconv.Itoa(shopStock), "-lease", "2s")
		r := &replica{cmd: exec.CommandContext(t.Context(), program, flags...), lines: make(chan string, 4*shopStock), exited: make(chan error, 1)}
		said, says := io.Pipe()
		r.cmd.Stdout, r.cmd.Stderr = says, t.Output()
		require.NoError(t, localredis.StartChild(r.cmd, func(err error) {
			_ = says.Close() // It cannot fail.
			r.exited <- err
			close(r.exited)
		}))
		t.Cleanup(func() { <-r.exited })
		go func() {
			for lines := bufio.NewScanner(said); lines.Scan(); {
				r.lines <- lines.Text()
			}
		}()
		r.url = "http://" + strings.TrimPrefix(harness.AwaitWithin(t, harness.Patience, "the shop listens", r.lines), "listening on ")
		return r
	}
}

// answer has a status of 0 if the replica gave none.
type answer struct {
	status           int
	body, retryAfter string
}

func (r *replica) order(t *testing.T, buyer int, key string) answer {
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, r.url+"/orders", nil)
	if err != nil {
		return answer{body: err.Error()}
	}
	request.Close, request.Header = true, http.Header{"Buyer": {strconv.Itoa(buyer)}, "Idempotency-Key": {key}}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return answer{body: err.Error()}
	}
	defer response.Body.Close() //nolint:errcheck // It has been read.
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return answer{body: err.Error()}
	}
	return answer{response.StatusCode, strings.TrimSpace(string(body)), response.Header.Get("Retry-After")}
}

func TestShopSellsItsStockThoughAReplicaIsKilled(t *testing.T) {
	t.Parallel()
	env, _ := standalone(t)
	start := shopOn(t, env)
	victim := start("-work", "1h")
	replicas := []*replica{victim, start(), start()}
	first := harness.Go(func() answer { return victim.order(t, 0, "key") })
	harness.AwaitWithin(t, harness.Patience, "the victim has the lock, and has read the stock", victim.lines)

	// Each buyer clicks twice, and goes on to the next replica until the answer is final.
	const buyers = 3 * shopStock
	var clicks [2 * buyers]<-chan answer
	for i := range clicks {
		clicks[i] = harness.Go(func() (a answer) {
			for try := 0; try < 4 && a.status != http.StatusOK && a.status != http.StatusGone; try++ {
				a = replicas[(i+try)%len(replicas)].order(t, i/2, "key")
			}
			return a
		})
	}
	harness.Eventually(t, "others wait for the victim", func() bool {
		queues, err := env.Nodes()[0].Strings("KEYS", "{shop}*lock-queue")
		return err == nil && len(queues) > 0
	})
	require.NoError(t, victim.cmd.Process.Kill())
	require.Zero(t, harness.Await(t, "the victim's buyer is cut off", first).status)

	told := map[string]string{}
	for buyer := range buyers {
		a := harness.AwaitWithin(t, harness.Patience, "an answer", clicks[2*buyer])
		require.Equal(t, a, harness.AwaitWithin(t, harness.Patience, "the second click's answer", clicks[2*buyer+1]))
		if a.status != http.StatusGone {
			require.Equal(t, http.StatusOK, a.status, a.body)
			told[fmt.Sprintf("%d:%x", buyer, "key")] = strings.TrimPrefix(a.body, "item ")
		}
	}
	recorded, err := env.Do("HGETALL", "{shop}:orders").AsStrMap()
	require.NoError(t, err)
	require.Equal(t, recorded, told)
	require.Len(t, told, shopStock)
	require.Len(t, slices.Compact(slices.Sorted(maps.Values(told))), shopStock, "no item is sold twice")
	require.Zero(t, env.Int("GET", "{shop}:stock"))

	for _, r := range replicas[1:] {
		require.NoError(t, r.cmd.Process.Signal(syscall.SIGTERM))
		require.NoError(t, harness.Await(t, "the replica exits", r.exited))
	}
}

func TestShopSellsOnceForAnOrderWhoseReceiptWasNotKept(t *testing.T) {
	t.Parallel()
	env, _ := standalone(t)
	start := shopOn(t, env)
	sold := start().order(t, 1, "a")
	require.Equal(t, answer{status: http.StatusOK, body: "item 30"}, sold)
	require.EqualValues(t, 1, env.Int("DEL", "shop:receipt:1:61"))
	require.Equal(t, sold, start().order(t, 1, "a"))
	require.EqualValues(t, shopStock-1, env.Int("GET", "{shop}:stock"))
}

func TestShopLimitsEachBuyer(t *testing.T) {
	t.Parallel()
	env, _ := standalone(t)
	start := shopOn(t, env)
	replicas, served := []*replica{start(), start()}, 0
	var last answer
	harness.Eventually(t, "the buyer is refused", func() bool {
		if last = replicas[served%2].order(t, 1, "a"); last.status == http.StatusOK {
			served++
		}
		return last.status != http.StatusOK
	})
	require.Equal(t, answer{http.StatusTooManyRequests, "too many requests", "1"}, last)
	require.GreaterOrEqual(t, served, 10)
	require.Equal(t, http.StatusOK, replicas[0].order(t, 2, "a").status)
	require.Equal(t, http.StatusBadRequest, replicas[0].order(t, 2, "").status)
}
