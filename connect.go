package rcoord

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/redis/rueidis"

	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/rediserr"
	"github.com/rcoord/rcoord/internal/sentinel"
	"github.com/rcoord/rcoord/internal/task"
)

// topologyRefresh bounds how long a missed failover goes unnoticed. rueidis never looks by default.
const topologyRefresh = 2 * time.Second

var errSentinel = errs.Invalid("this is a Sentinel, not a data server; name its primary, with master_set=NAME in a URL")

// connect makes a rueidis client, or says why it cannot.
func connect(option rueidis.ClientOption) (rueidis.Client, error) {
	option.DisableCache = option.DisableCache || option.AlwaysRESP2
	option.ClusterOption.ShardsRefreshInterval = cmp.Or(option.ClusterOption.ShardsRefreshInterval, topologyRefresh)
	option.Sentinel.TopologyRefreshInterval = cmp.Or(option.Sentinel.TopologyRefreshInterval, topologyRefresh)
	rdb, err := newClient(option)
	if err != nil {
		err = explainDial(option, err)
	} else if rdb.Mode() == rueidis.ClientModeStandalone {
		switch server := greet(rdb, option); {
		case server.sentinel:
			rdb.Close()
			err = errSentinel
		case server.falseRESP3 && !option.AlwaysRESP2:
			rdb.Close()
			option.AlwaysRESP2 = true
			return connect(option)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("rcoord: connect to %s: %w", strings.Join(option.InitAddress, ", "), err)
	}
	return rdb, nil
}

func newClient(option rueidis.ClientOption) (rueidis.Client, error) {
	option.InitAddress = slices.Clone(option.InitAddress) // ShuffleInit writes to it.
	if option.Sentinel.MasterSet != "" {
		return sentinel.NewClient(option)
	}
	rdb, err := rueidis.NewClient(option)
	if err != nil && rdb != nil {
		task.Close(rdb)
	}
	return rdb, err
}

// greeting is what a server's HELLO gives away.
type greeting struct {
	sentinel bool
	// falseRESP3 marks a server that speaks RESP3 and calls itself older than that. Kvrocks does,
	// and sends pub/sub messages in a form at which rueidis panics.
	falseRESP3 bool
}

// greet asks with HELLO, which no ACL can forbid. A server that lacks it gives nothing away.
func greet(rdb rueidis.Client, option rueidis.ClientOption) greeting {
	ctx, cancel := context.WithTimeout(context.Background(), cmp.Or(option.Dialer.Timeout, rueidis.DefaultDialTimeout))
	defer cancel()
	hello := rdb.B().Arbitrary("HELLO", "3")
	if option.AlwaysRESP2 {
		hello = rdb.B().Arbitrary("HELLO", "2")
	}
	fields, _ := rdb.Do(ctx, hello.Build()).AsMap()
	text := func(name string) string {
		field := fields[name]
		s, _ := field.ToString()
		return s
	}
	return greeting{sentinel: text("mode") == "sentinel", falseRESP3: strings.HasPrefix(text("version"), "4.")}
}

// isSentinel connects to the first address in the one way that a Sentinel accepts.
func isSentinel(option rueidis.ClientOption) bool {
	option.InitAddress, option.SelectDB, option.ForceSingleClient = option.InitAddress[:1], 0, true
	option.AlwaysRESP2, option.DisableCache = true, true
	rdb, err := newClient(option)
	if err != nil {
		return false
	}
	defer rdb.Close()
	return greet(rdb, option).sentinel
}

// refusedClient takes apart the ErrNoCache that rueidis makes, as text, of any error reply to any
// CLIENT command of its handshake: the reply, its first word, and the subcommand.
var refusedClient = regexp.MustCompile(`^((\S*).*): \[CLIENT (\S+).*\]\n`)

// badOptions are rueidis's errors that are no outage.
var badOptions = []error{
	rueidis.ErrNoSendToReplicas, rueidis.ErrSendToReplicasNotSet, rueidis.ErrWrongPipelineMultiplex,
	rueidis.ErrInvalidShardsRefreshInterval, rueidis.ErrReplicaSelectorConflictWithReadNodeSelector,
}

func explainDial(option rueidis.ClientOption, err error) error {
	_, refused := rueidis.IsRedisErr(err)
	noCache := errors.Is(err, rueidis.ErrNoCache)
	if parts := refusedClient.FindStringSubmatch(err.Error()); noCache && parts != nil {
		switch reply, code, subcommand := parts[1], parts[2], parts[3]; {
		case slices.Contains([]string{"BUSY", "LOADING", "MASTERDOWN", "CLUSTERDOWN", "TRYAGAIN"}, code):
			return fmt.Errorf("%w: %s", errs.ErrUnavailable, reply)
		case code == "NOAUTH" || subcommand != "TRACKING":
			return fmt.Errorf("redis refused CLIENT %s: %s", subcommand, reply)
		default:
			err = fmt.Errorf("%s: %w", reply, rueidis.ErrNoCache)
		}
	}
	switch {
	case slices.Contains(badOptions, err):
		return errs.Both(errs.ErrInvalid, err)
	case (refused || noCache) && option.Sentinel.MasterSet == "" && isSentinel(option):
		return errSentinel
	case noCache:
		return fmt.Errorf("client-side caching is refused; add protocol=2 to the URL, or set AlwaysRESP2: %w", err)
	}
	return rediserr.Explain(err)
}
