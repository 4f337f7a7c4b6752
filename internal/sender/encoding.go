package sender

import (
	"github.com/redis/rueidis"

	"github.com/rcoord/rcoord/internal/store"
)

// encodeAttempt returns the command for an attempt. It never marks a command as read-only, so that
// SendToReplicas cannot send it to a replica.
func (s *Sender) encodeAttempt(b rueidis.Builder, a *attempt, mode store.Mode) rueidis.Completed {
	c := a.call
	if c.Script == nil {
		return b.Arbitrary(c.Args...).Build().SetSlot(a.keys[0])
	}
	firstArgs := make([]string, 0, 3)
	firstArgs = append(firstArgs, c.Script.Name, string(mode))
	if c.Inbox {
		firstArgs = append(firstArgs, s.inbox(mode, a.keys[0]))
	}
	numKeys := int64(len(a.keys))
	if a.withBody {
		return b.Eval().Script(c.Script.Body).Numkeys(numKeys).Key(a.keys...).Arg(firstArgs...).Arg(c.Args...).Build()
	}
	return b.Evalsha().Sha1(c.Script.SHA).Numkeys(numKeys).Key(a.keys...).Arg(firstArgs...).Arg(c.Args...).Build()
}

func (s *Sender) inbox(mode store.Mode, key string) string {
	if mode == store.Single {
		return s.singleInbox
	}
	return s.config.inbox(mode, key)
}

// decodeReply reads an integer, a string, or an array of those. Anything else is left to Reply.Raw.
func decodeReply(m *rueidis.RedisMessage) store.Value {
	if !m.IsArray() {
		return decodeScalar(m)
	}
	items, _ := m.ToArray()
	values := make([]store.Value, len(items))
	for i := range items {
		values[i] = decodeScalar(&items[i])
	}
	return store.Value{Items: values}
}

func decodeScalar(m *rueidis.RedisMessage) (v store.Value) {
	switch {
	case m.IsInt64():
		v.Int, _ = m.ToInt64()
	case m.IsString():
		v.Text, _ = m.ToString()
		v.IsText = true
	}
	return v
}
