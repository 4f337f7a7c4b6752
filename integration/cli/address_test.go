//go:build unix

package cli

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord/integration/internal/harness"
)

func TestAddressesAsPeopleWriteThem(t *testing.T) {
	t.Parallel()
	u, env := alone(t, harness.Spec{})
	addr, job := env.Nodes()[0].Addr(), sh("echo ran", "lock", "a")
	require.NoError(t, env.OnAll("ACL", "SETUSER", "app", "on", ">hunter2", "+@all", "~*"))
	for _, url := range []string{addr, " redis://" + addr + "/3/?dial_timeout=3\n", addr + "?username=app&password=hunter2"} {
		require.Equal(t, "ran\n", u.at(url).ok(job...))
	}
	u.at(addr+"?username=app&password=wrong").fails(77, "WRONGPASS", job...)
	u.at(addr+"?ssl=true&dial_timeout=0.3").fails(69, addr, job...)
	require.Equal(t, result{stdout: "ran\n", stderr: "rcoord: REDIS_URL: protokol has no effect\n"}, u.at(addr+"?protokol=2").run(job...))
	u.fails(64, "--redis: write / ? # @ and % in a password percent-encoded, and the rest like host:6379 or redis://host:6379\n", "list", "--redis", "x")

	u.at(addr+"?database=2").ok("latch", "set", "l", "1", "--ttl", "1m")
	require.Equal(t, "latch", u.at(addr+"/2").inspect("l").Kind)
	require.Equal(t, "free", u.inspect("l").Kind)
}

func TestTLSFiles(t *testing.T) {
	t.Parallel()
	u, env := alone(t, harness.Spec{TLS: true, Mutual: true})
	u.fails(69, "certificate", "list")
	u.fails(69, env.Nodes()[0].Addr(), "list", "--cacert", env.CertFile)
	u.fails(64, "absent.pem", "list", "--cacert", "absent.pem")
	u.at(env.Nodes()[0].Addr()).ok("list", "--cacert", env.CertFile, "--cert", env.CertFile, "--key", env.KeyFile)
	u.at(u.url + "?ssl_ca_certs=" + env.CertFile + "&ssl_certfile=" + env.CertFile + "&ssl_keyfile=" + env.KeyFile).ok("list")
}
