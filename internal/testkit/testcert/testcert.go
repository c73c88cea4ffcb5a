// Package testcert makes throwaway certificates for tests and benchmarks.
package testcert

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"time"
)

// A Cert is a self-signed ECDSA P-256 certificate and its key.
type Cert struct {
	CertPEM, KeyPEM []byte
	// Server presents the certificate. Client trusts it alone, and asks for the
	// first of its names.
	Server, Client *tls.Config
}

// New returns a certificate that is valid until tomorrow, for the given host names and
// IP addresses, or else for localhost. It panics if a name is not ASCII.
func New(names ...string) *Cert { return Until(time.Now().Add(24*time.Hour), names...) }

// Until is like [New], for a certificate that expires at end.
func Until(end time.Time, names ...string) *Cert {
	if len(names) == 0 {
		names = []string{"localhost", "127.0.0.1", "::1"}
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: names[0]},
		NotBefore: time.Unix(0, 0), // also before the clock of a simulation starts
		NotAfter:  end,
		KeyUsage:  x509.KeyUsageDigitalSignature,
	}
	for _, name := range names {
		if ip := net.ParseIP(name); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, name)
		}
	}
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	der := must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))
	c := &Cert{
		CertPEM: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}),
		KeyPEM:  pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))}),
		Client:  &tls.Config{RootCAs: x509.NewCertPool(), ServerName: names[0]},
	}
	c.Server = &tls.Config{Certificates: []tls.Certificate{must(tls.X509KeyPair(c.CertPEM, c.KeyPEM))}}
	c.Client.RootCAs.AppendCertsFromPEM(c.CertPEM)
	return c
}

func must[T any](value T, err error) T {
	if err != nil {
		panic("testcert: " + err.Error())
	}
	return value
}
