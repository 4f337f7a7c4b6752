package pubsub

import (
	"regexp"
	"strings"

	"github.com/rcoord/rcoord/internal/errs"
)

// keyEventsOfOneSlot matches the names for the events of keys that all have the same hash tag. The
// name has that tag too, so its subscription goes to the primary of those keys.
var keyEventsOfOneSlot = regexp.MustCompile(`^__keyspace@\d+__:[^{*?[\\]*\{[^}*?[\\]+\}`)

// checkKeyEvents refuses a subscription that would silently miss key events. A Cluster publishes them
// only on the node where they happen, and a subscription is to one node. The subscription must have been
// made, so that the client has the map of the Cluster.
func (t *Topic) checkKeyEvents() error {
	name := t.target().Name
	isKeyEvents := strings.HasPrefix(name, "__keyspace@") || strings.HasPrefix(name, "__keyevent@") || strings.HasPrefix(name, "__key*")
	if !isKeyEvents {
		return nil
	}
	if !t.client.SlotMap().HasSeveralPrimaries() || keyEventsOfOneSlot.MatchString(name) {
		return nil
	}
	return errs.Invalid("on a Cluster of several shards this topic would hear the key events of one node only; name a hash tag, as in __keyspace@0__:{tag}*")
}
