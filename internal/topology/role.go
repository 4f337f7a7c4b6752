package topology

import (
	"context"

	"github.com/redis/rueidis"
)

// IsReplica asks a server for its role with HELLO, which no ACL can forbid. It fails only if no reply
// comes. A server that does not tell its role counts as a primary.
func IsReplica(ctx context.Context, b rueidis.Builder, via Doer) (bool, error) {
	hello := via.DoMulti(ctx, b.Arbitrary("HELLO").Build())[0]
	return SaysReplica(hello), hello.NonRedisError()
}

// SaysReplica reports whether a reply to HELLO comes from a replica.
func SaysReplica(hello rueidis.RedisResult) bool {
	fields, _ := hello.AsMap()
	field := fields["role"]
	role, _ := field.ToString()
	return isReplicaRole(role)
}

func isReplicaRole(role string) bool { return role == "replica" || role == "slave" }
