package rcoordtest

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/alicebob/miniredis/v2/server"
)

// shardChannels adds the sharded pub/sub that miniredis lacks.
type shardChannels struct {
	mu    sync.Mutex
	peers map[*server.Peer]map[string]bool // each connection's channels
}

func addShardedPubSub(srv *server.Server) error {
	s := &shardChannels{peers: map[*server.Peer]map[string]bool{}}
	return errors.Join(
		srv.Register("SSUBSCRIBE", s.change),
		srv.Register("SUNSUBSCRIBE", s.change),
		srv.Register("SPUBLISH", s.publish),
	)
}

func (s *shardChannels) change(peer *server.Peer, command string, channels []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	joining := command == "SSUBSCRIBE"
	if joining && len(channels) == 0 {
		peer.WriteError("ERR wrong number of arguments for 'ssubscribe' command")
		return
	}
	subscribed := s.channels(peer)
	if len(channels) == 0 {
		channels = slices.Collect(maps.Keys(subscribed))
	}
	confirm := func(writeChannel func(*server.Writer)) {
		peer.Block(func(w *server.Writer) {
			w.WritePushLen(3)
			w.WriteBulk(strings.ToLower(command))
			writeChannel(w)
			w.WriteInt(len(subscribed))
		})
	}
	for _, channel := range channels {
		if joining {
			subscribed[channel] = true
		} else {
			delete(subscribed, channel)
		}
		confirm(func(w *server.Writer) { w.WriteBulk(channel) })
	}
	if len(channels) == 0 {
		confirm((*server.Writer).WriteNull)
	}
}

// channels returns peer's channels, which are forgotten when it disconnects.
func (s *shardChannels) channels(peer *server.Peer) map[string]bool {
	if s.peers[peer] == nil {
		s.peers[peer] = map[string]bool{}
		peer.OnDisconnect(func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			delete(s.peers, peer)
		})
	}
	return s.peers[peer]
}

func (s *shardChannels) publish(publisher *server.Peer, _ string, args []string) {
	if len(args) != 2 {
		publisher.WriteError("ERR wrong number of arguments for 'spublish' command")
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	receivers := 0
	for peer, subscribed := range s.peers {
		if subscribed[args[0]] {
			receivers++
			peer.Block(func(w *server.Writer) {
				w.WritePushLen(3)
				w.WriteBulk("smessage")
				w.WriteBulk(args[0])
				w.WriteBulk(args[1])
				w.Flush()
			})
		}
	}
	publisher.WriteInt(receivers)
}
