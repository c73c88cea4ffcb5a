package main

import (
	"crypto/tls"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/internal/testkit/testcert"
)

func (p *proxyProgram) writePair(name string, cert *testcert.Cert) {
	p.write(name, []byte(string(cert.CertPEM)+string(cert.KeyPEM)))
}

func TestProxyVerifiesUpstreamsAndShowsItsCertificate(t *testing.T) {
	theirs, ours := testcert.New("app.test"), testcert.New("proxy.test")
	origin := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, r.TLS.PeerCertificates[0].Subject.CommonName+" to "+r.TLS.ServerName)
	}))
	origin.TLS = theirs.Server.Clone()
	origin.TLS.ClientAuth, origin.TLS.ClientCAs = tls.RequireAndVerifyClientCert, ours.Client.RootCAs
	origin.Config.ErrorLog = log.New(io.Discard, "", 0)
	origin.StartTLS()
	t.Cleanup(origin.Close)
	eachProxy(t, func(t *testing.T, p *proxyProgram) {
		p.write("ca.pem", theirs.CertPEM)
		p.writePair("ours.pem", ours)
		const keys = "http: %t, upstreams: %q, health_check: {%s, path: /}, upstream_tls: %s"
		p.serve(keys, false, origin.Listener.Addr(), eager, "on")
		for _, isHTTP := range []bool{false, true} {
			for settings, want := range map[string]string{
				"{}":                                     "",
				"{ca_file: ca.pem, cert_file: ours.pem}": "",
				"{ca_file: ca.pem, sni: app.test}":       "",
				"{ca_file: ca.pem, server_name: app.test, cert_file: ours.pem}": "proxy.test to app.test",
				"{insecure_skip_verify: true, cert_file: ours.pem}":             "proxy.test to ",
			} {
				p.configureListener(keys, isHTTP, origin.Listener.Addr(), eager, settings)
				p.reload("reloaded")
				resp, body, err := dialHTTP(t, p.addr).try("x", "/")
				if want == "" {
					assert.True(t, err != nil || resp.StatusCode == http.StatusBadGateway, settings)
				} else {
					assert.Equal(t, want, body, settings)
				}
				p.awaitMetric("upstream_up", "", min(len(want), 1))
			}
		}
	})
}

func TestProxyHoldsClientsToItsTLSSettingsAndResumesTheirSessions(t *testing.T) {
	server, alice, bob := testcert.New(), testcert.New("alice"), testcert.New("bob")
	eachProxy(t, func(t *testing.T, p *proxyProgram) {
		p.writePair("server.pem", server)
		p.write("clients.pem", alice.CertPEM)
		p.serve("upstreams: %q, certificates: server.pem, handshake_timeout: 1m, tls: {min_version: TLSv1.3, alpn: 'mqtt, imap', client_ca_file: clients.pem}",
			startUpstream(t, answering("a")))
		as := func(who *testcert.Cert) *tls.Config {
			config := server.Client.Clone()
			config.Certificates, config.NextProtos = who.Server.Certificates, []string{"imap", "mqtt"}
			config.ClientSessionCache = tls.NewLRUClientSessionCache(1)
			return config
		}
		visit := func(config *tls.Config) (tls.ConnectionState, error) {
			conn := tls.Client(dialPeer(t, p.addr), config)
			defer conn.Close()
			_, err := ask(conn)
			return conn.ConnectionState(), err
		}
		old := as(alice)
		old.MaxVersion = tls.VersionTLS12
		for _, refused := range []*tls.Config{server.Client, as(bob), old} {
			_, err := visit(refused)
			require.Error(t, err)
		}
		regular := as(alice)
		resumes := func() bool {
			state, err := visit(regular)
			require.NoError(t, err)
			assert.Equal(t, "mqtt", state.NegotiatedProtocol)
			return state.DidResume
		}
		assert.False(t, resumes())
		p.reload("reloaded")
		assert.True(t, resumes())
		p.write("clients.pem", []byte(string(alice.CertPEM)+string(bob.CertPEM)))
		p.reload("reloaded")
		assert.False(t, resumes())
		assert.True(t, resumes())
	})
}

func TestProxyWarnsOfACertificateThatExpiresWhileItRuns(t *testing.T) {
	eachProxyAtOnce(t, func(t *testing.T, p *proxyProgram) {
		end := time.Now().Add(2 * time.Second)
		p.writePair("short.pem", testcert.Until(end))
		p.writePair("long.pem", testcert.Until(end.AddDate(1, 0, 0)))
		p.serve("upstreams: '127.0.0.1:1', health_check: off, certificates: [short.pem, long.pem]")
		assert.EqualValues(t, end.Unix(), p.metric("certificate_expiry_timestamp_seconds", "short.pem"))
		p.awaitLog(`level=ERROR msg="a certificate has expired".*short.pem`)
		assert.NotContains(t, p.stderr.String(), "long.pem")

		check := newProxyProgram(t, p.backend)
		check.launch("--check", "--config", p.path("percore.yaml"))
		assert.Zero(t, check.exitStatus())
		assert.Contains(t, check.stderr.String(), "a certificate has expired")
	})
}
