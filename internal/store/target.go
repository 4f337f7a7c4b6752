package store

import (
	"strings"

	"github.com/rcoord/rcoord/internal/keys"
)

// TargetKind is what a Target's name stands for.
type TargetKind uint8

// The kinds of target.
const (
	// Channel is a pub/sub channel.
	Channel TargetKind = iota
	// Pattern is a pattern of channels.
	Pattern
	// Shard is a sharded channel.
	Shard
	// Key tracks a key, and reports the answer to the target's Probe whenever that changes.
	// A key that changes all the time is probed at a bounded rate.
	Key
	// EagerKey also reports the moment at which the key is touched, and every probe.
	EagerKey
)

// Probe is a read of one key: Command, the key, and Argument unless that is empty.
type Probe struct{ Command, Argument string }

// Targets are compared by the identity of their probes, so kinds that read the same share these.
var (
	stringValue = &Probe{Command: "GET"}
	keyExists   = &Probe{Command: "EXISTS"}
)

// Target is something to listen to.
type Target struct {
	Kind  TargetKind
	Name  string
	Probe *Probe // It is set for Key and EagerKey, and is compared by identity.
}

// IsKey reports whether the target is a key rather than a channel.
func (t Target) IsKey() bool { return t.Kind >= Key }

// Channel returns the target for a channel that scripts publish on.
func (m Mode) Channel(name string) Target {
	if m == Sharded {
		return Target{Kind: Shard, Name: name}
	}
	return Target{Kind: Channel, Name: name}
}

const inboxInfix = "rcoord:inbox:"

// Inbox returns the channel on which a client hears of its grants for key.
func (m Mode) Inbox(prefix, client, key string) string {
	if m == Sharded {
		return prefix + inboxInfix + "{" + keys.Tag(keys.Slot(key)) + "}:" + client
	}
	return prefix + inboxInfix + client
}

// IsInternal reports whether a channel is one that scripts publish on, and is therefore not a topic.
func IsInternal(channel string) bool {
	if strings.Contains(channel, inboxInfix) {
		return true
	}
	for _, prefix := range [...]string{"redisson_lock__channel:", "redisson_sc:", latchChannel} {
		if strings.HasPrefix(channel, prefix) {
			return true
		}
	}
	return false
}

// ForeignChanges returns what to listen to for the changes that other libraries make. They send no grant.
func (o Object) ForeignChanges(mode Mode) Target {
	if o.channelRole == "" {
		return Target{Kind: EagerKey, Name: o.Key, Probe: keyExists}
	}
	return mode.Channel(keys.Redisson(o.channelRole, o.Key))
}

// Holders returns the target whose answer changes when a lock changes hands.
func (o Object) Holders() Target { return Target{Kind: Key, Name: o.Key, Probe: o.holdProbe} }

// HoldTarget returns a target whose answer changes if the hold is removed. For an exclusive hold
// the answer is usually the owner.
func (c Claim) HoldTarget() Target {
	target := c.Holders()
	switch {
	case c.ownerIsMember:
		target.Probe = &Probe{Command: "ZSCORE", Argument: c.Owner}
	case c.readerProbe != nil && c.Weight > 0:
		target.Probe = c.readerProbe
	}
	return target
}

const latchChannel = "redisson_countdownlatch__channel__"

// LatchChannel returns Redisson's channel for a latch. The message 0 means that the count has reached
// zero, and 1 that the latch was set or deleted.
//
// It reports false if the channel is of no use. On a Cluster, braces in the name can put it on
// another node than the key, where news of an earlier round may arrive late. Java cannot use
// such a latch either.
func (o Object) LatchChannel(mode Mode) (Target, bool) {
	channel := latchChannel + "{" + o.Key + "}"
	onKeysNode := mode == Single || keys.Slot(channel) == keys.Slot(o.Key)
	return mode.Channel(channel), onKeysNode
}
