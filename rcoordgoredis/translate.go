package rcoordgoredis

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
)

// translate returns the rueidis options that connect as go-redis would with o. If network is empty, it
// follows from the address.
func translate(network string, o redis.UniversalOptions) rueidis.ClientOption {
	dialTimeout := o.DialTimeout
	if dialTimeout <= 0 {
		dialTimeout = rueidis.DefaultDialTimeout
	}
	option := rueidis.ClientOption{
		InitAddress: o.Addrs,
		SelectDB:    o.DB,
		ClientName:  o.ClientName,
		AlwaysRESP2: o.Protocol == 2,
		Dialer:      net.Dialer{Timeout: dialTimeout},
	}

	defaultAddr := "localhost:6379"
	switch {
	case o.MasterName != "":
		defaultAddr = "127.0.0.1:26379"
		// rueidis passes a TLSConfig to the dial function only for a Sentinel, because no other is set.
		// So this one tells the function that it dials a Sentinel.
		option.Sentinel = rueidis.SentinelOption{MasterSet: o.MasterName, Dialer: option.Dialer, TLSConfig: new(tls.Config)} //nolint:gosec // Only a mark.
	case len(o.Addrs) > 1 || o.IsClusterMode:
		option.SelectDB = 0
		option.TLSConfig = o.TLSConfig // rueidis chooses between a node's two ports by it.
	default:
		option.ForceSingleClient = true
	}
	if len(o.Addrs) == 0 {
		option.InitAddress = []string{defaultAddr}
	}
	if network == "" && strings.HasPrefix(option.InitAddress[0], "/") {
		network = "unix"
	}

	option.DialCtxFn = dialFunc(&o, cmp.Or(network, "tcp"), dialTimeout)
	option.AuthCredentialsFn = credentialsFunc(&o, dialTimeout)
	return option
}

// dialFunc returns rueidis's DialCtxFn. It uses go-redis's dialer, which also does the TLS handshake.
func dialFunc(o *redis.UniversalOptions, network string, timeout time.Duration) func(context.Context, string, *net.Dialer, *tls.Config) (net.Conn, error) {
	dial := o.Dialer
	if dial == nil {
		dial = redis.NewDialer(&redis.Options{DialTimeout: timeout, TLSConfig: o.TLSConfig})
	}
	return func(ctx context.Context, addr string, dialer *net.Dialer, sentinelMark *tls.Config) (net.Conn, error) {
		ctx, cancel := context.WithTimeout(ctx, dialer.Timeout)
		defer cancel()
		conn, err := dial(ctx, network, addr)
		isSentinel := o.MasterName != "" && sentinelMark != nil
		if err == nil && isSentinel {
			conn = sentinelConn{conn}
		}
		return conn, err
	}
}

// credentialsFunc returns rueidis's AuthCredentialsFn, for both Sentinels and data servers.
func credentialsFunc(o *redis.UniversalOptions, timeout time.Duration) func(rueidis.AuthCredentialsContext) (rueidis.AuthCredentials, error) {
	return func(to rueidis.AuthCredentialsContext) (rueidis.AuthCredentials, error) {
		if _, isSentinel := to.Address.(sentinelAddr); isSentinel {
			return login(o.SentinelUsername, o.SentinelPassword), nil
		}
		ctx, cancel := context.WithTimeout(context.Background(), timeout)
		defer cancel()
		return credentials(ctx, o)
	}
}
