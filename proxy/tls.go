package proxy

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/percore/percore/core"
	"github.com/percore/percore/net"
	"github.com/percore/percore/net/tlsconn"
)

// loadTLS reads the certificates of l and of its pools.
func (l *listener) loadTLS(keys *keyring) (err error) {
	if len(l.Certificates) > 0 {
		l.tls, err = l.serverConfig(keys, &l.proxy.tickets)
		if err != nil {
			return err
		}
	}
	if l.Router != nil && l.UpstreamTLS.on() {
		l.routerTLS, _, err = l.clientConfig(keys, l.UpstreamTLS)
		if err != nil {
			return err
		}
	}
	for _, route := range slices.Sorted(maps.Keys(l.pools)) {
		if p := l.pools[route]; slices.ContainsFunc(p.upstreams, p.speaksTLS) {
			p.tls, p.trust, err = l.clientConfig(keys, p.UpstreamTLS)
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (l *listener) serverConfig(keys *keyring, ticketKeeper *tls.Config) (*tls.Config, error) {
	config := &tls.Config{MinVersion: tlsVersions[l.TLS.MinVersion], NextProtos: slices.Clone(l.TLS.ALPN)}
	for _, c := range l.Certificates { // a client gets the first that suits, or else the first
		pair, err := keys.pair(c)
		if err != nil {
			return nil, err
		}
		config.Certificates = append(config.Certificates, pair)
		l.noteExpiry("server", c.CertFile, firstToExpire(pair))
	}
	var clients bundle
	if path := l.TLS.ClientCAFile; path != "" && l.TLS.ClientAuth != "off" {
		var err error
		clients, err = keys.authorities(path)
		if err != nil {
			return nil, err
		}
		config.ClientCAs, config.ClientAuth = clients.pool, tls.RequireAndVerifyClientCert
		if l.TLS.ClientAuth == "optional" {
			config.ClientAuth = tls.VerifyClientCertIfGiven
		}
		l.noteExpiry("client_ca", path, clients.last)
	}
	shareTickets(config, ticketKeeper, digestOf(l.Name, config.ClientAuth, clients.digest))
	return config, nil
}

// shareTickets has config use the ticket keys of keeper, which outlives reloads
// and rotates them. A ticket holds only under the terms on which it was given.
func shareTickets(config, keeper *tls.Config, terms digest) {
	config.WrapSession = func(state tls.ConnectionState, session *tls.SessionState) ([]byte, error) {
		session.Extra = [][]byte{terms[:]}
		return keeper.EncryptTicket(state, session)
	}
	config.UnwrapSession = func(ticket []byte, state tls.ConnectionState) (*tls.SessionState, error) {
		session, err := keeper.DecryptTicket(ticket, state)
		if session == nil || len(session.Extra) != 1 || !bytes.Equal(session.Extra[0], terms[:]) {
			return nil, err
		}
		return session, nil
	}
}

func (l *listener) clientConfig(keys *keyring, c UpstreamTLS) (*tls.Config, digest, error) {
	config := &tls.Config{
		ServerName:         c.ServerName,
		MinVersion:         tlsVersions[c.MinVersion],
		NextProtos:         slices.Clone(c.ALPN),
		InsecureSkipVerify: c.InsecureSkipVerify, //nolint:gosec // the operator has asked for it by that name
	}
	var roots bundle
	var pair tls.Certificate
	var err error
	if c.CAFile != "" {
		roots, err = keys.authorities(c.CAFile)
		if err != nil {
			return nil, digest{}, err
		}
		config.RootCAs = roots.pool
		l.noteExpiry("upstream_ca", c.CAFile, roots.last)
	}
	if c.CertFile != "" {
		pair, err = keys.pair(Certificate{c.CertFile, c.KeyFile})
		if err != nil {
			return nil, digest{}, err
		}
		// It is sent whichever authorities the upstream names, as other proxies do.
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }
		l.noteExpiry("upstream_client", c.CertFile, firstToExpire(pair))
	}
	return config, digestOf(c, roots.digest, pair.Certificate), nil
}

func (p *pool) speaksTLS(u *upstream) bool { return p.schemes[u] == "https" }

// A serverTLS is a pool's TLS settings made ready for one server.
type serverTLS struct {
	trust  digest
	config *tls.Config
}

// tlsFor returns the settings for handshakes with s, or nil if there are none.
// They hold its sessions, and stay the same over a reload that changes nothing.
func (p *pool) tlsFor(s *server) *tls.Config {
	if p.tls == nil || !p.speaksTLS(s.upstream) {
		return nil
	}
	if known := s.tls.Load(); known != nil && known.trust == p.trust {
		return known.config
	}
	config := p.tls.Clone()
	if config.ServerName == "" {
		config.ServerName, _, _ = strings.Cut(s.upstream.endpoint.host, "%")
	}
	config.ClientSessionCache = tls.NewLRUClientSessionCache(1)
	s.tls.Store(&serverTLS{p.trust, config})
	return config
}

// secure shakes hands with an upstream, and closes conn if that fails.
func secure(t *core.Task, conn *net.Conn, config *tls.Config, timeout time.Duration) error {
	if _, err := core.Timeout(timeout, tlsconn.ClientOffCore(conn, config)).Await(t); err != nil {
		return fmt.Errorf("TLS handshake with %s: %w", conn.RemoteAddr(), err)
	}
	return nil
}
