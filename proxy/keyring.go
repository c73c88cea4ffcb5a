package proxy

import (
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"sync"
)

// A digest stands for settings and the contents of files, to tell whether they have changed.
type digest [sha256.Size]byte

func digestOf(parts ...any) digest { return sha256.Sum256(fmt.Appendf(nil, "%#v", parts)) }

// A keyring reads each certificate file once, however often a config names it.
type keyring struct {
	pairs   map[Certificate]func() (tls.Certificate, error)
	bundles map[string]func() (bundle, error)
}

func newKeyring() *keyring {
	return &keyring{map[Certificate]func() (tls.Certificate, error){}, map[string]func() (bundle, error){}}
}

func (k *keyring) pair(c Certificate) (tls.Certificate, error) {
	if k.pairs[c] == nil {
		k.pairs[c] = sync.OnceValues(c.load)
	}
	return k.pairs[c]()
}

// A bundle is a file of authorities.
type bundle struct {
	pool   *x509.CertPool
	digest digest
	last   *x509.Certificate // to expire
}

func (k *keyring) authorities(path string) (bundle, error) {
	if k.bundles[path] == nil {
		k.bundles[path] = sync.OnceValues(func() (bundle, error) { return readBundle(path) })
	}
	return k.bundles[path]()
}

func readBundle(path string) (bundle, error) {
	certs, err := readCertificates(path)
	if err != nil {
		return bundle{}, err
	}
	b := bundle{pool: x509.NewCertPool()}
	contents := sha256.New()
	for _, cert := range certs {
		if cert.NotAfter.IsZero() {
			continue // crypto/x509 could not parse it
		}
		b.pool.AddCert(cert)
		contents.Write(cert.Raw)
		if b.last == nil || cert.NotAfter.After(b.last.NotAfter) {
			b.last = cert
		}
	}
	if b.last == nil {
		return bundle{}, fmt.Errorf("%s: holds only certificates with negative serial numbers, which cannot be trusted", path)
	}
	b.digest = digest(contents.Sum(nil))
	return b, nil
}
