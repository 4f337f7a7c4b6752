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
	keyFile := filepath.Join(dir, "key.pem")
	d.common = []string{
		fmt.Sprintf("tls-cert-file %q", d.CertFile),
		fmt.Sprintf("tls-ca-cert-file %q", d.CertFile),
		fmt.Sprintf("tls-key-file %q", keyFile),
		"tls-auth-clients no", "tls-replication yes", "tls-cluster yes",
	}
	if err := writeCertificate(d.CertFile, keyFile); err != nil {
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

func trust(certFile string) (*tls.Config, error) {
	cert, err := os.ReadFile(certFile)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(cert)
	return &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}, err
}
