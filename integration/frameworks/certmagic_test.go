package frameworks

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddyserver/certmagic"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/rlock"
)

// issuer signs in this process, once the test lets it. Its certificates name no host to ask about them.
type issuer struct {
	orders  atomic.Int64
	proceed chan struct{}
}

func (*issuer) IssuerKey() string { return "test" }

func (i *issuer) Issue(ctx context.Context, csr *x509.CertificateRequest) (*certmagic.IssuedCertificate, error) {
	i.orders.Add(1)
	select {
	case <-i.proceed:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	_, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	leaf := &x509.Certificate{DNSNames: csr.DNSNames, NotBefore: time.Now(), NotAfter: time.Now().AddDate(0, 3, 0)}
	der, err := x509.CreateCertificate(rand.Reader, leaf, &x509.Certificate{}, csr.PublicKey, key)
	return &certmagic.IssuedCertificate{Certificate: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})}, err
}

// site is a domain whose servers share a directory of certificates.
type site struct {
	t      *testing.T
	domain string
	files  certmagic.Storage
	issuer *issuer
	lock   *rlock.Mutex // the one that certmagic takes to obtain the certificate
}

func newSite(t *testing.T) (*harness.Env, *site) {
	env := harness.Private(t, harness.Spec{}) // A domain has no place for the Env's prefix.
	s := &site{t: t, domain: "shop.test", files: &certmagic.FileStorage{Path: t.TempDir()}, issuer: &issuer{proceed: make(chan struct{})}}
	s.lock = rlock.New(env.Client(), "certmagic:issue_cert_"+s.domain)
	return env, s
}

func (s *site) server(c *rcoord.Client) (config *certmagic.Config) {
	cache := certmagic.NewCache(certmagic.CacheOptions{
		GetConfigForCert: func(certmagic.Certificate) (*certmagic.Config, error) { return config, nil }, Logger: zap.NewNop(),
	})
	s.t.Cleanup(cache.Stop)
	return certmagic.New(cache, certmagic.Config{
		Storage: certStorage{s.files, rlock.NewKeyed(c)},
		Issuers: []certmagic.Issuer{s.issuer}, OCSP: certmagic.OCSPConfig{DisableStapling: true}, DisableARI: true, Logger: zap.NewNop(),
	})
}

func (s *site) manage(ctx context.Context, server *certmagic.Config) <-chan error {
	return harness.Go(func() error { return server.ManageSync(ctx, []string{s.domain}) })
}

func (s *site) await(what string, orders int64, waiters int) {
	harness.Eventually(s.t, what, func() bool {
		status, err := s.lock.Status(s.t.Context())
		return err == nil && s.issuer.orders.Load() == orders && status.Waiters == waiters
	})
}

func (s *site) locked() bool {
	status, err := s.lock.Status(s.t.Context())
	require.NoError(s.t, err)
	return status.Holder != ""
}

func TestThreeServersOrderOneCertificate(t *testing.T) {
	t.Parallel()
	env, s := newSite(t)
	var managed []<-chan error
	for range 3 {
		managed = append(managed, s.manage(t.Context(), s.server(env.Client())))
	}
	s.await("one orders, and two wait in Redis", 1, 2)
	close(s.issuer.proceed)
	for _, done := range managed {
		require.NoError(t, harness.Await(t, "a server has the certificate", done))
	}
	require.EqualValues(t, 1, s.issuer.orders.Load())
	require.False(t, s.locked())
}

func TestOrderThatLostItsLockDoesNotFreeItsSuccessors(t *testing.T) {
	t.Parallel()
	env, s := newSite(t)
	stuck, giveUp := context.WithCancel(t.Context())
	defer giveUp()
	first := s.manage(stuck, s.server(env.Client()))
	s.await("the first server orders", 1, 0)
	second := s.manage(t.Context(), s.server(env.Client()))
	s.await("the second waits", 1, 1)

	_, err := s.lock.ForceUnlock(t.Context())
	require.NoError(t, err)
	s.await("the second takes over", 2, 0)
	giveUp()
	require.ErrorIs(t, harness.Await(t, "the first gives up", first), context.Canceled)
	require.True(t, s.locked())

	close(s.issuer.proceed)
	require.NoError(t, harness.Await(t, "the second has the certificate", second))
	require.False(t, s.locked())
}
