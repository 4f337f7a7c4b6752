package rcoordgoredis

import (
	"context"
	"net"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/auth"
	"github.com/redis/rueidis"
)

// refreshInterval is how soon an open connection starts to use what a streaming provider has issued.
const refreshInterval = 30 * time.Second

// credentials returns the credentials for the data servers, from the source that go-redis would prefer.
func credentials(ctx context.Context, o *redis.UniversalOptions) (rueidis.AuthCredentials, error) {
	switch {
	case o.StreamingCredentialsProvider != nil:
		// rueidis asks for credentials, and has no way to receive updates. So the subscription ends immediately.
		current, unsubscribe, err := o.StreamingCredentialsProvider.Subscribe(&ignoreUpdates{})
		if err != nil {
			return rueidis.AuthCredentials{}, err
		}
		if unsubscribe != nil {
			defer unsubscribe() //nolint:errcheck // The credentials are good all the same.
		}
		found := login(current.BasicAuth())
		found.RefreshAfter = time.Now().Add(refreshInterval)
		return found, nil
	case o.CredentialsProviderContext != nil:
		username, password, err := o.CredentialsProviderContext(ctx)
		return login(username, password), err
	case o.CredentialsProvider != nil:
		return login(o.CredentialsProvider()), nil
	}
	return login(o.Username, o.Password), nil
}

// login follows go-redis, which sends no username without a password.
func login(username, password string) rueidis.AuthCredentials {
	if password == "" {
		return rueidis.AuthCredentials{}
	}
	return rueidis.AuthCredentials{Username: username, Password: password}
}

// ignoreUpdates is a listener that does nothing. It has a size, since providers tell listeners apart by address.
type ignoreUpdates struct{ _ byte }

func (*ignoreUpdates) OnNext(auth.Credentials) {}
func (*ignoreUpdates) OnError(error)           {}

// sentinelConn is a connection to a Sentinel. rueidis asks one function for all credentials, and
// tells it only the remote address.
type sentinelConn struct{ net.Conn }

type sentinelAddr struct{ net.Addr }

func (c sentinelConn) RemoteAddr() net.Addr { return sentinelAddr{c.Conn.RemoteAddr()} }
