package localredis

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"

	"github.com/redis/rueidis"

	"github.com/rcoord/rcoord/internal/support/memredis"
)

// embeddedQuery marks the URL of an embedded server. rueidis URLs cannot ask for ForceSingleClient.
const embeddedQuery = "client_cache=0&embedded=1"

// Redis is a server for an example to use.
type Redis struct {
	// URL is for [Connect] or [ClientOption], in this process or another.
	URL string
	// Description says which server this is, without any password.
	Description string
	// Embedded is true for miniredis, whose speed and command counts say nothing about Redis.
	Embedded bool
	// Close stops the server, if Open started one.
	Close func()
}

// Open returns the server at REDIS_URL if that is set, else starts redis-server from PATH, else
// starts an embedded miniredis.
func Open() (*Redis, error) {
	if raw := os.Getenv("REDIS_URL"); raw != "" {
		option, err := ClientOption(raw)
		if err != nil {
			return nil, fmt.Errorf("REDIS_URL: %w", err)
		}
		return &Redis{URL: raw, Description: option.InitAddress[0] + " (from REDIS_URL)", Close: func() {}}, nil
	}
	if binary, err := exec.LookPath(DefaultBinary); err == nil {
		srv, err := Start(Config{Binary: binary})
		if err != nil {
			return nil, err
		}
		return &Redis{URL: srv.URL(), Description: "redis-server from PATH, started on " + srv.Addr(), Close: srv.Close}, nil
	}
	srv, err := memredis.Start()
	if err != nil {
		return nil, err
	}
	return &Redis{
		URL:         "redis://" + srv.Addr() + "?" + embeddedQuery,
		Description: "embedded miniredis on " + srv.Addr() + " (no REDIS_URL, and no redis-server on PATH)",
		Embedded:    true,
		Close:       srv.Close,
	}, nil
}

// ClientOption is rueidis.ParseURL, but also knows what the URL of an embedded server needs.
func ClientOption(rawURL string) (rueidis.ClientOption, error) {
	parsed, err := url.Parse(rawURL)
	if err != nil {
		// The outer error quotes the URL, password and all.
		return rueidis.ClientOption{}, fmt.Errorf("not a URL: %w", errors.Unwrap(err))
	}
	option, err := rueidis.ParseURL(rawURL)
	option.ForceSingleClient = parsed.RawQuery == embeddedQuery
	return option, err
}

// Connect returns a client for the URL of a [Redis] or a [Server].
func Connect(rawURL string) (rueidis.Client, error) {
	option, err := ClientOption(rawURL)
	if err != nil {
		return nil, err
	}
	rdb, err := rueidis.NewClient(option)
	if err != nil {
		return nil, fmt.Errorf("connect to Redis at %s: %w", option.InitAddress[0], err)
	}
	return rdb, nil
}
