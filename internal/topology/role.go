package topology

import (
	"context"

	"github.com/redis/rueidis"
)

// IsReplica asks a server for its role with HELLO, which no ACL can forbid. It fails only if no reply
// comes. A server that does not tell its role counts as a primary.
func IsReplica(ctx context.Context, b rueidis.Builder, via Doer) (bool, error) {
	hello := via.DoMulti(ctx, RoleQuestion(b))[0]
	return SaysReplica(hello), hello.NonRedisError()
}

// RoleQuestion returns the command that IsReplica sends, for a caller who sends it with others.
func RoleQuestion(b rueidis.Builder) rueidis.Completed { return b.Arbitrary("HELLO").Build() }

// SaysReplica reports whether a reply to RoleQuestion comes from a replica.
func SaysReplica(hello rueidis.RedisResult) bool {
	fields, _ := hello.AsMap()
	field := fields["role"]
	role, _ := field.ToString()
	return isReplicaRole(role)
}

func isReplicaRole(role string) bool { return role == "replica" || role == "slave" }

// SaysCutOffReplica reports whether a reply to INFO replication comes from a replica that has no link to
// its primary. Its data can be of any age.
func SaysCutOffReplica(info string) bool {
	fields := InfoFields(info)
	return isReplicaRole(fields["role"]) && fields["master_link_status"] != "up"
}
