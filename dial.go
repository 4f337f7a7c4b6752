package rcoord

import (
	"fmt"
	neturl "net/url"
	"strings"
	"time"

	"github.com/redis/rueidis"

	"github.com/rcoord/rcoord/internal/core"
	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/script"
)

// topologyRefresh bounds how long a missed failover goes unnoticed. rueidis never looks by default.
const topologyRefresh = 2 * time.Second

// Dial connects, and returns a Client that owns its rueidis client. The URL is one that
// [rueidis.ParseURL] takes:
//
//	redis://user:password@host:6379/0                  one server, or any node of a Cluster
//	rediss://host:6380                                 TLS
//	redis://host1:6379?addr=host2:6379                 several nodes of a Cluster
//	redis://host1:26379?addr=host2:26379&master_set=m  Sentinel
//
// The user and password are the data servers'; sentinel_username and sentinel_password give the
// Sentinels'. For a server without client-side caching add client_cache=0, and for one without
// RESP3 protocol=2. No error repeats a password.
func Dial(url string, opts ...Option) (*Client, error) {
	config, err := configure(opts)
	if err != nil {
		return nil, err
	}
	option, err := parseURL(url)
	if err != nil {
		return nil, err
	}
	addrs := strings.Join(option.InitAddress, ", ")
	rdb, err := rueidis.NewClient(option)
	if err != nil {
		return nil, fmt.Errorf("rcoord: connect to %s: %w", addrs, explainDial(err))
	}
	config.OwnsRedis = true
	return (*Client)(core.New(rdb, config)), nil
}

func explainDial(err error) error {
	if strings.Contains(err.Error(), rueidis.ErrNoCache.Error()) {
		return fmt.Errorf("client-side caching is refused; add client_cache=0 to the URL: %w", err)
	}
	return script.Explain(err)
}

func parseURL(url string) (rueidis.ClientOption, error) {
	// The parsers' own errors quote the URL. A password with a raw '/', '?' or '#' in it is
	// taken for host, path or query, and would be quoted, or dialled, as that.
	u, err := neturl.Parse(url)
	if err != nil || u.Opaque != "" || u.User == nil && u.Port() != "" && strings.Contains(u.Path+u.Fragment, "@") {
		return rueidis.ClientOption{}, errs.Invalid("url is not like redis://user:password@host:port; percent-encode special characters")
	}
	option, err := rueidis.ParseURL(url)
	if err != nil {
		complaint, _, _ := strings.Cut(strings.TrimPrefix(err.Error(), "redis: "), ":")
		return option, errs.Invalid("url: %s", complaint)
	}
	option.DisableCache = option.DisableCache || option.AlwaysRESP2
	option.ClusterOption.ShardsRefreshInterval = topologyRefresh
	option.Sentinel.TopologyRefreshInterval = topologyRefresh
	option.Sentinel.Dialer, option.Sentinel.TLSConfig = option.Dialer, option.TLSConfig
	option.Sentinel.Username, option.Sentinel.Password = u.Query().Get("sentinel_username"), u.Query().Get("sentinel_password")
	return option, nil
}
