package pubsub

import (
	"context"
	"errors"
	"iter"
	"strings"
	"sync"

	"github.com/rcoord/rcoord/internal/client"
	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/listen"
	"github.com/rcoord/rcoord/internal/store"
	"github.com/rcoord/rcoord/internal/task"
)

// Message is one published message.
type Message struct {
	Channel string // without the Client's prefix
	Payload string
}

// Subscription is one subscriber's stream of messages. If several goroutines read it, each
// message goes to one of them.
type Subscription struct {
	topic    *Topic
	listener *listen.Listener
	wake     chan struct{}

	mu       sync.Mutex
	queue    []item
	messages int // in the queue, which has gaps too
	down     bool
	err      error // why nothing follows the queue
}

type item struct {
	Message
	err error // ErrGap, or nil
}

func (s *Subscription) hear(ev listen.Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil || s.topic.kind == store.Pattern && store.IsInternal(ev.Channel) && !strings.HasPrefix(s.topic.name, "redisson") {
		return
	}
	switch ev.Signal {
	case listen.Down:
		s.down = true
	case listen.Refused:
		s.err = errs.About("subscribe again to", s.topic.name, errs.Both(client.ErrRefused, ev.Err))
	case listen.Up, listen.Message:
		full := ev.Signal == listen.Message && s.messages == s.topic.buffer
		if last := len(s.queue) - 1; (s.down || full) && (last < 0 || s.queue[last].err == nil) {
			s.queue = append(s.queue, item{err: ErrGap})
		}
		if s.down = false; ev.Signal == listen.Message && !full {
			channel := strings.TrimPrefix(ev.Channel, s.topic.core.Config().Prefix)
			s.queue = append(s.queue, item{Message: Message{Channel: channel, Payload: ev.Payload}})
			s.messages++
		}
	}
	task.Signal(s.wake)
}

// Next waits for the next message. After [ErrGap] or the end of ctx it can be called again.
// Any other error is final: [ErrClosed], or the server's refusal to subscribe again.
// During an outage it goes on waiting.
func (s *Subscription) Next(ctx context.Context) (Message, error) {
	if s == nil || s.topic == nil {
		return Message{}, ErrClosed
	}
	for {
		if err := s.topic.ready(ctx); err != nil {
			return Message{}, err
		}
		if err := errs.Ended(ctx); err != nil {
			return Message{}, err
		}
		if next, ok := s.take(); ok {
			return next.Message, next.err
		}
		select {
		case <-s.wake:
		case <-ctx.Done():
		case <-s.topic.core.Life().Done():
		}
	}
}

func (s *Subscription) take() (next item, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if next, ok = (item{err: s.err}), s.err != nil; len(s.queue) > 0 {
		next, ok = s.queue[0], true
		s.queue[0], s.queue = item{}, s.queue[1:]
		if next.err == nil {
			s.messages--
		}
	}
	if len(s.queue) > 0 || s.err != nil {
		task.Signal(s.wake) // For any other reader.
	}
	return next, ok
}

// All yields what Next returns. It goes on after [ErrGap], and stops after yielding any other
// error, such as that of ctx. Leaving the loop does not close the subscription.
func (s *Subscription) All(ctx context.Context) iter.Seq2[Message, error] {
	return func(yield func(Message, error) bool) {
		for {
			msg, err := s.Next(ctx)
			if !yield(msg, err) || err != nil && !errors.Is(err, ErrGap) {
				return
			}
		}
	}
}

// Close ends the subscription and drops the messages that wait. It always returns nil.
func (s *Subscription) Close() error {
	if s == nil {
		return nil
	}
	s.listener.Close()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.queue, s.messages, s.err = nil, 0, ErrClosed
	task.Signal(s.wake)
	return nil
}
