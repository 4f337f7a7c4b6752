package doctor

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/redis/rueidis"

	"github.com/rcoord/rcoord/internal/rediserr"
	"github.com/rcoord/rcoord/internal/topology"
)

// maxLag is how many seconds a replica may have been silent. It reports once a second.
const maxLag = 10

// node is what one server says about itself.
type node struct {
	addr string
	info map[string]string
	err  error
}

// down reports whether the node did not answer. An error reply is an answer.
func (n node) down() bool {
	_, refused := rueidis.IsRedisErr(n.err)
	return n.err != nil && !refused
}

// readNodes asks every known node for its INFO. It fails if none answers.
func readNodes(ctx context.Context, rdb rueidis.Client) ([]node, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	handles := rdb.Nodes()
	nodes := make([]node, len(handles))
	var reading sync.WaitGroup
	for i, addr := range slices.Sorted(maps.Keys(handles)) {
		reading.Go(func() {
			// Built as a write, which rueidis does not retry.
			text, err := handles[addr].Do(ctx, rdb.B().Arbitrary("INFO").Build()).ToString()
			nodes[i] = node{addr: addr, info: topology.InfoFields(text), err: err}
		})
	}
	reading.Wait()
	someAnswered := slices.ContainsFunc(nodes, func(n node) bool { return !n.down() })
	if len(nodes) > 0 && !someAnswered {
		return nil, rediserr.Explain(nodes[0].err)
	}
	return nodes, nil
}

// eachNode runs a check on the nodes that answered. It returns the worst finding, with the addresses
// of the nodes that have it.
func (e *exam) eachNode(check func(node) Finding) Finding {
	severity := map[Verdict]int{OK: 1, Warn: 2, Fail: 3}
	var worst Finding
	var where []string
	for _, n := range e.nodes {
		if n.down() {
			continue
		}
		var found Finding
		if n.err == nil {
			found = check(n)
		} else {
			found = Finding{Verdict: Warn, Detail: "not checked: " + n.err.Error(), Fix: "run doctor as a user who has +info"}
		}
		if severity[found.Verdict] > severity[worst.Verdict] {
			worst = found
			where = nil
		}
		if found == worst {
			where = append(where, n.addr)
		}
	}
	if worst.Verdict != OK && len(e.nodes) > 1 {
		worst.Detail += " (" + strings.Join(where, ", ") + ")"
	}
	return worst
}

func (e *exam) server(context.Context) Finding {
	found := e.eachNode(func(n node) Finding {
		product := "Redis"
		version := n.info["redis_version"]
		for _, other := range []string{"Valkey", "Kvrocks", "Dragonfly", "Garnet"} {
			if own := n.info[strings.ToLower(other)+"_version"]; own != "" {
				product = other
				version = own
			}
		}
		return fine("%s %s, %s", product, version, e.rdb.Mode())
	})
	if i := slices.IndexFunc(e.nodes, node.down); i >= 0 {
		return Finding{
			Verdict: Warn, Detail: fmt.Sprintf("%s does not answer, and was not checked: %v", e.nodes[i].addr, e.nodes[i].err),
			Fix: "start that node, or remove it with CLUSTER FORGET",
		}
	}
	return found
}

func (e *exam) eviction(context.Context) Finding {
	return e.eachNode(func(n node) Finding {
		policy := n.info["maxmemory_policy"]
		found := Finding{Verdict: Fail, Fix: "CONFIG SET maxmemory-policy noeviction, and the same in redis.conf; or give locks a server of their own"}
		switch {
		case policy == "noeviction":
			return fine("maxmemory-policy is noeviction")
		case policy == "":
			found.Verdict = Warn
			found.Detail = "not checked: INFO does not give maxmemory_policy"
		case n.info["maxmemory"] == "0":
			found.Detail = "maxmemory-policy is " + policy + ": once maxmemory is set, the server may evict a held lock"
		default:
			found.Detail = "maxmemory-policy is " + policy + ": when memory is short, the server may evict a held lock"
		}
		return found
	})
}

func (e *exam) replicas(context.Context) Finding {
	mode := e.rdb.Mode()
	return e.eachNode(func(n node) Finding {
		if n.info["role"] == "slave" {
			if mode == rueidis.ClientModeCluster {
				return Finding{} // Its primary reports on it.
			}
			return Finding{
				Verdict: Fail, Detail: "this server is a replica of " + n.info["master_host"] + ":" + n.info["master_port"],
				Fix: "connect to the primary, or through Sentinel with ?master_set=",
			}
		}
		count, _ := strconv.Atoi(n.info["connected_slaves"])
		for i := range count {
			replica := topology.ReplicaFields(n.info, i)
			lag, _ := strconv.Atoi(replica["lag"])
			if replica["state"] != "online" || lag > maxLag {
				return Finding{
					Verdict: Warn,
					Detail: fmt.Sprintf("replica %s:%s is in state %s and was last heard %d s ago: a failover to it would lose locks",
						replica["ip"], replica["port"], cmp.Or(replica["state"], "unknown"), lag),
					Fix: "let it catch up, or look at its log and its link to the primary",
				}
			}
		}
		switch {
		case count > 0:
			return fine("in step; writes wait for one of them, so a failover loses no lock")
		case mode == rueidis.ClientModeStandalone:
			return fine("none, so there is no failover")
		}
		return Finding{
			Verdict: Warn, Detail: "a primary has no replica to fail over to",
			Fix: "attach one, with REPLICAOF or CLUSTER REPLICATE",
		}
	})
}
