package harness

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"
)

// certify makes one self-signed certificate, for clients, replication and the Cluster's bus alike.
func (d *Deployment) certify() error {
	dir, err := os.MkdirTemp("", "rcoord-tls-")
	if err != nil {
		return err
	}
	d.cleanups = append(d.cleanups, func() { _ = os.RemoveAll(dir) })
	d.CertFile = filepath.Join(dir, "cert.pem")
	d.KeyFile = keyBeside(d.CertFile)
	d.common = []string{
		fmt.Sprintf("tls-cert-file %q", d.CertFile),
		fmt.Sprintf("tls-ca-cert-file %q", d.CertFile),
		fmt.Sprintf("tls-key-file %q", d.KeyFile),
		"tls-replication yes", "tls-cluster yes",
	}
	if !d.Mutual {
		d.common = append(d.common, "tls-auth-clients no")
	}
	if err := writeCertificate(d.CertFile, d.KeyFile); err != nil {
		return err
	}
	d.tls, err = trust(d.CertFile)
	return err
}

func writeCertificate(certFile, keyFile string) error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "rcoord test"},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore:   time.Now().Add(-time.Hour),
		NotAfter:    time.Now().Add(24 * time.Hour),
	}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return err
	}
	private, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return err
	}
	return errors.Join(
		os.WriteFile(certFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}), 0o600),
		os.WriteFile(keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}), 0o600),
	)
}

func keyBeside(certFile string) string { return filepath.Join(filepath.Dir(certFile), "key.pem") }

func trust(certFile string) (*tls.Config, error) {
	pair, err := tls.LoadX509KeyPair(certFile, keyBeside(certFile))
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	roots.AddCert(pair.Leaf)
	return &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12}, nil
}

// TLSConfig returns what a client of the servers needs, or nil if they have no TLS.
func (d *Deployment) TLSConfig() *tls.Config { return d.tls.Clone() }
