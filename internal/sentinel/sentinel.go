// Package sentinel makes rueidis clients that leave a silent primary once it has been replaced.
//
// rueidis's periodic refresh asks the primary for its ROLE while it holds the lock that news of a
// failover needs. A primary that died without closing its connections therefore holds the client
// for ConnWriteTimeout, and then for Dialer.Timeout at each dial. Shorter timeouts would also fail
// commands on a server that is only slow. So this package notices silence, asks the Sentinels
// itself, and closes the silent connections only if none of them names that primary any more.
package sentinel

import (
	"context"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/redis/rueidis"
)

const (
	// silenceLimit is how long a node may leave a dial or a write unanswered before it counts as silent.
	silenceLimit = 500 * time.Millisecond
	// checkEvery is how often silence is checked. The check does no I/O while the primary answers.
	checkEvery = 250 * time.Millisecond
)

type client struct {
	rueidis.Client
	option   rueidis.ClientOption
	nodes    *nodes
	stop     context.CancelFunc
	watching sync.WaitGroup
}

// NewClient is rueidis.NewClient for options with a MasterSet.
func NewClient(option rueidis.ClientOption) (rueidis.Client, error) {
	if option.SendToReplicas != nil {
		return rueidis.NewClient(option) // Such a client does not tell which of its nodes is the primary.
	}
	c := &client{nodes: newNodes(option)}
	option.DialCtxFn = c.nodes.dial
	rdb, err := rueidis.NewClient(option)
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	c.Client = rdb
	c.option = option
	c.stop = stop
	c.watching.Go(func() { c.watch(ctx) })
	return c, nil
}

func (c *client) Close() {
	c.stop()
	c.nodes.disconnectSilent() // Otherwise rueidis would wait for a refresh that is stuck.
	c.Client.Close()
	c.watching.Wait()
}

// watch disconnects from a silent primary once the Sentinels have replaced it. It runs until ctx ends.
func (c *client) watch(ctx context.Context) {
	ticker := time.NewTicker(checkEvery)
	defer ticker.Stop()
	for ctx.Err() == nil {
		for primary := range c.Nodes() {
			if c.nodes.at(primary).isSilent() && c.isReplaced(ctx, primary) {
				c.nodes.disconnectSilent()
			}
		}
		select {
		case <-ctx.Done():
		case <-ticker.C:
		}
	}
}

// isReplaced asks the Sentinels, and reports whether one names another primary and none names this one.
func (c *client) isReplaced(ctx context.Context, primary string) bool {
	named := make([]string, len(c.option.InitAddress))
	var asking sync.WaitGroup
	for i, addr := range c.option.InitAddress {
		asking.Go(func() { named[i] = c.ask(ctx, addr) })
	}
	asking.Wait()
	anyAnswered := slices.ContainsFunc(named, func(addr string) bool { return addr != "" })
	return anyAnswered && !slices.Contains(named, primary)
}

// ask returns the primary that a Sentinel names, or "" if it does not say in time.
func (c *client) ask(ctx context.Context, addr string) string {
	rdb, err := rueidis.NewClient(c.sentinelOption(addr))
	if rdb != nil {
		defer rdb.Close()
	}
	if err != nil {
		return ""
	}
	ctx, cancel := context.WithTimeout(ctx, silenceLimit)
	defer cancel()
	question := rdb.B().SentinelGetMasterAddrByName().Master(c.option.Sentinel.MasterSet).Build()
	hostPort, _ := rdb.Do(ctx, question).AsStrSlice()
	if len(hostPort) != 2 {
		return ""
	}
	return net.JoinHostPort(hostPort[0], hostPort[1])
}

// sentinelOption returns the options of a small client that asks one Sentinel one question.
func (c *client) sentinelOption(addr string) rueidis.ClientOption {
	const bufferSize = 1 << 10
	sentinel := c.option.Sentinel
	sentinel.Dialer.Timeout = silenceLimit
	return rueidis.ClientOption{
		InitAddress:       []string{addr},
		Username:          sentinel.Username,
		Password:          sentinel.Password,
		AuthCredentialsFn: c.option.AuthCredentialsFn,
		Dialer:            sentinel.Dialer,
		TLSConfig:         sentinel.TLSConfig,
		DialCtxFn:         c.option.DialCtxFn,
		AlwaysRESP2:       c.option.AlwaysRESP2,

		ForceSingleClient:   true,
		DisableCache:        true,
		DisableRetry:        true,
		ClientSetInfo:       rueidis.DisableClientSetInfo,
		PipelineMultiplex:   -1,
		RingScaleEachConn:   1,
		ReadBufferEachConn:  bufferSize,
		WriteBufferEachConn: bufferSize,
	}
}
