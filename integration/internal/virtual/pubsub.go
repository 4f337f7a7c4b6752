package virtual

import (
	"path"
	"slices"
	"strings"

	"github.com/rcoord/rcoord/integration/internal/model"
)

// topic is what can be subscribed to.
type topic struct {
	kind string // what its commands begin with: nothing, p for a pattern or s for a shard's channel
	name string
}

func topicOf(channel string, sharded bool) topic {
	if sharded {
		return topic{"s", channel}
	}
	return topic{"", channel}
}

func (s *Server) publish(m model.Message) (receivers int) {
	t := topicOf(m.Channel, m.Sharded)
	for _, c := range s.subscribers[t] {
		c.push(bulk(t.kind+"message"), bulk(m.Channel), bulk(m.Payload))
		receivers++
	}
	for _, pattern := range s.patterns {
		// To Redis a slash is like any other character.
		if matches, _ := path.Match(strings.ReplaceAll(pattern.name, "/", "\x00"), strings.ReplaceAll(m.Channel, "/", "\x00")); matches && !m.Sharded {
			for _, c := range s.subscribers[pattern] {
				c.push(bulk("pmessage"), bulk(pattern.name), bulk(m.Channel), bulk(m.Payload))
				receivers++
			}
		}
	}
	return receivers
}

// subscription serves the six commands that subscribe and unsubscribe.
func (c *conn) subscription(command string, names []string) {
	s := c.link.server
	kind, leaving := strings.CutSuffix(strings.TrimSuffix(command, "subscribe"), "un")
	confirm := func(name model.Reply) {
		n := 0
		for _, t := range c.topics {
			if (t.kind == "s") == (kind == "s") {
				n++
			}
		}
		c.send(model.Reply{Kind: model.Push, Items: []model.Reply{bulk(command), name, integer(n)}})
	}
	if len(names) == 0 {
		for _, t := range c.topics {
			if t.kind == kind {
				names = append(names, t.name)
			}
		}
	}
	if len(names) == 0 {
		confirm(model.Reply{})
	}
	for _, name := range names {
		t := topic{kind, name}
		if c.leave(t); !leaving {
			c.topics, s.subscribers[t] = append(c.topics, t), append(s.subscribers[t], c)
		}
		if kind == "p" && !slices.Contains(s.patterns, t) {
			s.patterns = append(s.patterns, t)
		}
		confirm(bulk(name))
	}
}

func (c *conn) leave(t topic) {
	c.topics = slices.DeleteFunc(c.topics, func(other topic) bool { return other == t })
	c.link.server.subscribers[t] = slices.DeleteFunc(c.link.server.subscribers[t], c.is)
}
