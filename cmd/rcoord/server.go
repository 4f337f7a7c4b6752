package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/redis/rueidis"
	"github.com/spf13/pflag"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/script"
)

const (
	defaultURL  = "redis://127.0.0.1:6379"
	dialTimeout = 3 * time.Second
	// closePatience is enough to leave a queue. If the server is silent, the ticket lapses anyway.
	closePatience = time.Second
)

// server is the connection, and the flags that describe it.
type server struct {
	flags               *pflag.FlagSet
	text, prefix, label string

	url     *url.URL
	option  rueidis.ClientOption
	address string // for messages; set once the command line has been accepted
	client  *rcoord.Client
}

func (s *server) addFlags(flags *pflag.FlagSet) {
	s.flags = flags
	// REDIS_URL is not the flag's default, which help would print.
	flags.StringVar(&s.text, "redis", "", "the server's `URL` (default $REDIS_URL, or else "+defaultURL+")")
	flags.StringVar(&s.prefix, "prefix", "", "`text` put before every name to make its key")
	flags.StringVar(&s.label, "label", "", "`text` that others see as the holder (default host:pid)")
}

// parse reads the URL. Its errors quote none of it: in a malformed one, any part may be the password.
func (s *server) parse() error {
	source := "--redis"
	if !s.flags.Changed("redis") {
		source, s.text = "REDIS_URL", cmp.Or(os.Getenv("REDIS_URL"), defaultURL)
	}
	u, err := url.Parse(s.text)
	if err != nil || u.Scheme == "" || !strings.HasPrefix(s.text[len(u.Scheme):], "://") ||
		u.Fragment != "" || strings.Contains(u.RawQuery, "@") || u.Host != "" && strings.Contains(u.Path, "@") {
		return misuse("%s is not a URL such as redis://HOST:6379; in a password, percent-encode / ? # @ and %%", source)
	}
	if s.option, err = rueidis.ParseURL(s.text); err != nil {
		complaint, _, _ := strings.Cut(strings.TrimPrefix(err.Error(), "redis: "), ":")
		return misuse("%s: %s", source, complaint)
	}
	s.url, s.address = u, strings.Join(s.option.InitAddress, ", ")
	if s.option.Dialer.Timeout <= 0 {
		s.option.Dialer.Timeout = dialTimeout
		s.set("dial_timeout", dialTimeout.String())
	}
	return nil
}

// set changes a parameter of the URL.
func (s *server) set(parameter, value string) {
	query := s.url.Query()
	query.Set(parameter, value)
	s.url.RawQuery = query.Encode()
}

// connect returns the client, which main closes.
func (s *server) connect(ctx context.Context, options ...rcoord.Option) (*rcoord.Client, error) {
	if s.url == nil {
		if err := s.parse(); err != nil {
			return nil, err
		}
	}
	// What the library would log either mends itself or ends in an error, which is reported.
	options = append(options, rcoord.WithKeyPrefix(s.prefix), rcoord.WithLogger(slog.New(slog.DiscardHandler)))
	if s.flags.Changed("label") {
		options = append(options, rcoord.WithLabel(s.label))
	}
	// Sentinels are tried one after another, and then the primary is.
	limit, cancel := context.WithTimeout(ctx, s.option.Dialer.Timeout*time.Duration(len(s.option.InitAddress)+1))
	defer cancel()
	type outcome struct {
		client *rcoord.Client
		err    error
	}
	target := s.url.String()
	dialled, ok := script.Await(limit, func() outcome {
		client, err := rcoord.Dial(target, options...)
		return outcome{client, err}
	})
	switch {
	case !ok:
		return nil, errs.Unanswered(limit)
	case dialled.err != nil && strings.Contains(dialled.err.Error(), rueidis.ErrNoCache.Error()):
		return nil, exit{statusOther, fmt.Errorf("%s: %w", s.address, errNoTracking)}
	}
	s.client = dialled.client
	return s.client, dialled.err
}

var errNoTracking = errors.New("client-side caching is not available: add ?client_cache=0 to the URL")

func (s *server) close() {
	if s.client != nil {
		limit, cancel := context.WithTimeout(context.Background(), closePatience)
		defer cancel()
		_, _ = script.Await(limit, s.client.Close)
	}
}
