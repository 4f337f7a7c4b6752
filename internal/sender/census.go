package sender

import (
	"strconv"
	"time"

	"github.com/redis/rueidis"

	"github.com/rcoord/rcoord/internal/topology"
)

// A reading is what the reply to a censusCommand is good for.
type reading uint8

const (
	counted      reading = iota
	notPrimary           // the server is a replica itself
	inconclusive         // the primary may have a replica; only WAIT can tell
	unusable             // the server lacks the command, or the user may not call it
)

// censusCommand is one way to ask a primary about its replicas.
type censusCommand struct {
	words []string
	read  func(rueidis.RedisMessage) (census, reading)
}

// censusCommands are tried in this order. The ACL category @dangerous has the first two, and some
// managed services lack one or another.
var censusCommands = []censusCommand{
	{[]string{"INFO", "replication"}, readInfo},
	{[]string{"ROLE"}, readRole},
	{[]string{"MEMORY", "STATS"}, readMemoryStats},
}

func readInfo(reply rueidis.RedisMessage) (census, reading) {
	text, _ := reply.ToString()
	info := topology.InfoFields(text)
	if info["role"] == "slave" || info["role"] == "replica" {
		return census{}, notPrimary
	}
	listed, err := strconv.Atoi(info["connected_slaves"])
	if err != nil {
		return census{}, unusable
	}
	c := census{id: info["master_replid"], formerID: info["master_replid2"], hadOne: info["repl_backlog_active"] == "1"}
	for i := range listed {
		// Some servers count their replicas without describing them. Those count as online.
		replica := topology.ReplicaFields(info, i)
		if replica["state"] != "" && replica["state"] != "online" {
			continue
		}
		if replica["offset"] != "0" {
			c.proven++
		}
		// The lag is in whole seconds, and a healthy replica reports once a second.
		lag, _ := strconv.Atoi(replica["lag"])
		silentFor := time.Duration(max(lag-1, 0)) * time.Second
		if c.connected == 0 || silentFor < c.silentFor {
			c.silentFor = silentFor
		}
		c.connected++
	}
	return c, counted
}

// readRole reads "master", its offset, and for each replica its host, port and offset.
func readRole(reply rueidis.RedisMessage) (census, reading) {
	if !reply.IsArray() {
		return census{}, unusable
	}
	fields, _ := reply.ToArray()
	if len(fields) != 3 || !fields[2].IsArray() {
		return census{}, notPrimary
	}
	listed, _ := fields[2].ToArray()
	offset, _ := fields[1].AsInt64()
	c := census{connected: len(listed), hadOne: offset > 0}
	for i := range listed {
		replica, _ := listed[i].AsStrSlice()
		if len(replica) == 3 && replica[2] != "0" {
			c.proven++
		}
	}
	return c, counted
}

// readMemoryStats can only rule a replica out: a primary that has one also has a replication
// backlog. That spares the first write a WAIT that nobody would answer.
func readMemoryStats(reply rueidis.RedisMessage) (census, reading) {
	stats, _ := reply.AsMap()
	field, ok := stats["replication.backlog"]
	if !ok {
		return census{}, unusable
	}
	if backlog, _ := field.AsInt64(); backlog > 0 {
		return census{}, inconclusive
	}
	return census{}, counted
}
