package topology_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord/internal/topology"
)

// A failover usually leaves the old primary a healthy replica, and that must not cost a client its cache.
func TestOnlyAReplicaWithoutALinkIsCutOff(t *testing.T) {
	for info, cutOff := range map[string]bool{
		"# Replication\r\nrole:master\r\nconnected_slaves:0\r\n":     false,
		"# Replication\r\nrole:slave\r\nmaster_link_status:up\r\n":   false,
		"# Replication\r\nrole:slave\r\nmaster_link_status:down\r\n": true,
		"# Replication\r\nrole:replica\r\n":                          true,
		"":                                                           false,
	} {
		require.Equal(t, cutOff, topology.SaysCutOffReplica(info), "%q", info)
	}
}
