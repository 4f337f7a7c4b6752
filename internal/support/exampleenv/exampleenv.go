// Package exampleenv gives the Example functions a Redis, so that they run wherever go test does.
package exampleenv

import (
	"github.com/redis/rueidis"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/internal/support/memredis"
)

// Client returns a client on a new in-memory server, and a function that stops both.
// It panics if it cannot.
func Client(opts ...rcoord.Option) (c *rcoord.Client, stop func()) {
	server, err := memredis.Start()
	if err != nil {
		panic(err)
	}
	rdb, err := rueidis.NewClient(server.ClientOption())
	if err != nil {
		panic(err)
	}
	c, err = rcoord.New(rdb, opts...)
	if err != nil {
		panic(err)
	}
	return c, func() {
		_ = c.Close()
		rdb.Close()
		server.Close()
	}
}
