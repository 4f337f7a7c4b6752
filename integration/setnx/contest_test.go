package setnx_test

import (
	"testing"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/contest"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/rlock"
)

type constructor func(*rcoord.Client, string, ...rlock.Option) *rlock.Mutex

func (p pattern) options() []rlock.Option {
	if p.stamped {
		return []rlock.Option{rlock.WithTimestampValue()}
	}
	return nil
}

// side is two replicas with two workers each.
func side(env *harness.Env, lock constructor, name string, opts ...rlock.Option) contest.Side {
	clients, data := []*rcoord.Client{env.Client(), env.Client()}, env.Redis()
	return func(i int) contest.Worker { return contest.Under(lock(clients[i%2], name, opts...).Do, data) }
}

func TestSharedCounter(t *testing.T) {
	subtests := map[string]func(*testing.T){
		"New beside NewSetNX": func(t *testing.T) {
			env := harness.New(t)
			name := env.Name("lock")
			contest.Run(t, env.Redis(), env.Name("counter"), side(env, rlock.New, name), side(env, rlock.NewSetNX, name))
		},
	}
	for title, p := range patterns {
		subtests[title] = func(t *testing.T) {
			env := harness.New(t)
			name := env.Name("lock")
			contest.Run(t, env.Redis(), env.Name("counter"), side(env, rlock.NewSetNX, name, p.options()...), func(int) contest.Worker {
				return contest.Under(p.locker(&legacy{rdb: env.Redis(), key: name}), env.Redis())
			})
		}
	}
	contest.Together(t, subtests)
}
