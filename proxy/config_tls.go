package proxy

import (
	"crypto/tls"
	"log/slog"
	"net/netip"
	"reflect"
	"slices"
	"time"
)

// ListenerTLS describes the handshakes of a listener that terminates TLS.
type ListenerTLS struct {
	// MinVersion is the oldest version that a client may use: "1.2", the default,
	// or "1.3", "1.1" or "1.0".
	MinVersion string `config:"min_version" also:"minimum_version" words:"1.0=TLSv1=TLSv1.0=TLS1.0 1.1=TLSv1.1=TLS1.1 1.2=TLSv1.2=TLS1.2=TLSv1_2 1.3=TLSv1.3=TLS1.3=TLSv1_3"`

	// ALPN lists the protocols to agree on, the preferred first. A client that
	// offers only others is refused. For HTTP the default is h2 and http/1.1.
	ALPN []string `config:"alpn,split" also:"alpn_protocols"`

	// ClientCAFile holds the PEM certificates that those of clients must lead to.
	ClientCAFile string `config:"client_ca_file" also:"client_ca ca_file"`

	// ClientAuth is "required", the default if there is a ClientCAFile; "optional",
	// which admits a client without a certificate but none with a bad one; or "off".
	ClientAuth string `config:"client_auth" also:"verify verify_client" words:"required=require=on optional off=none"`
}

// UpstreamTLS describes the handshakes with a pool's upstreams.
type UpstreamTLS struct {
	// Enabled is by default On if another field is set. An "https://" upstream
	// speaks TLS anyway.
	Enabled Switch `config:"enabled,main,implied" words:"on off"`

	// CAFile holds the PEM certificates that an upstream's must lead to. The
	// default is the system's.
	CAFile string `config:"ca_file" also:"ca trusted_ca"`

	// ServerName is sent to the upstream, whose certificate must be for it. The
	// default is the host in the upstream's Address.
	ServerName string `config:"server_name" also:"sni"`

	// CertFile and KeyFile are the proxy's own certificate, as in a [Certificate].
	CertFile string `config:"cert_file" also:"client_cert client_cert_file"`
	KeyFile  string `config:"key_file" also:"client_key client_key_file"`

	// MinVersion is as in [ListenerTLS].
	MinVersion string `config:"min_version" also:"minimum_version" words:"1.0=TLSv1=TLSv1.0=TLS1.0 1.1=TLSv1.1=TLS1.1 1.2=TLSv1.2=TLS1.2=TLSv1_2 1.3=TLSv1.3=TLS1.3=TLSv1_3"`

	// ALPN lists the protocols to offer. For HTTP the default is h2 and http/1.1.
	ALPN []string `config:"alpn,split" also:"alpn_protocols"`

	// InsecureSkipVerify accepts any certificate, so that anyone on the way can
	// read and change the traffic.
	InsecureSkipVerify bool `config:"insecure_skip_verify" also:"insecure skip_verify"`
}

func (u UpstreamTLS) on() bool { return u.Enabled != Off && !reflect.ValueOf(u).IsZero() }

// scheme returns that of u's address, or else the one that its pool implies. For
// TCP, "https" stands for any TLS.
func (u Upstream) scheme(pool UpstreamTLS) string {
	switch scheme, _ := splitScheme(u.Address); {
	case scheme != "":
		return scheme
	case pool.on():
		return "https"
	}
	return "http"
}

var tlsVersions = map[string]uint16{
	"": tls.VersionTLS12, "1.0": tls.VersionTLS10, "1.1": tls.VersionTLS11, "1.2": tls.VersionTLS12, "1.3": tls.VersionTLS13,
}

// WarnOfExpiry tells log of the certificates that are near or past their end, as a
// running proxy does. Files that cannot be read are left to [Config.Validate].
func (c Config) WarnOfExpiry(log *slog.Logger) {
	keys := newKeyring()
	listeners := mapSlice(c.withDefaults().Listeners, func(config Listener) *listener {
		l := &listener{Listener: config}
		_, _ = l.serverConfig(keys, new(tls.Config))
		for _, r := range append(l.Routes, Route{Pool: l.Pool}) {
			if r.UpstreamTLS.on() {
				_, _, _ = l.clientConfig(keys, r.UpstreamTLS)
			}
		}
		return l
	})
	warnOfExpiry(log, listeners, time.Now())
}

func (v checker) listenerTLS(l Listener) {
	c := l.TLS
	if len(l.Certificates) == 0 && !reflect.ValueOf(c).IsZero() {
		v.fail("has no effect without certificates; TLS to the upstreams is upstream_tls")
		return
	}
	v.handshake(c.MinVersion, c.ALPN)
	oneOf(v.at("client_auth"), c.ClientAuth, "required", "optional", "off")
	if c.ClientCAFile == "" && (c.ClientAuth == "required" || c.ClientAuth == "optional") {
		v.at("client_auth").fail("needs a client_ca_file to verify clients with")
	}
	v.at("client_ca_file").authorities(c.ClientCAFile)
}

func (v checker) upstreamTLS(p Pool) {
	c := p.UpstreamTLS
	oneOf(v.at("enabled"), c.Enabled, On, Off)
	for _, u := range p.Upstreams {
		switch secure := u.scheme(c) == "https"; {
		case secure && c.Enabled == Off:
			v.fail("is off, but the upstream %q speaks TLS", u.Address)
		case !secure && c.on():
			v.fail("is on, but the upstream %q is in clear text; write https://, or no scheme", u.Address)
		}
	}
	if !c.on() {
		return
	}
	v.handshake(c.MinVersion, c.ALPN)
	v.at("ca_file").authorities(c.CAFile)
	if c.InsecureSkipVerify && c.CAFile != "" {
		v.at("ca_file").fail("has no effect with insecure_skip_verify; remove one of them")
	}
	switch {
	case c.CertFile != "":
		v.at("cert_file").certificate(Certificate{c.CertFile, c.KeyFile})
	case c.KeyFile != "":
		v.at("key_file").fail("needs a cert_file")
	}
	_, notIP := netip.ParseAddr(c.ServerName)
	nameless := func(u Upstream) bool {
		e, err := parseEndpoint(u.Address)
		return err == nil && e.host == ""
	}
	switch {
	case c.ServerName != "" && notIP != nil && !isHostName(canonicalName(c.ServerName)):
		v.at("server_name").fail("want an ASCII host name without a port, not %q", c.ServerName)
	case c.ServerName == "" && !c.InsecureSkipVerify && slices.ContainsFunc(p.Upstreams, nameless):
		v.fail("needs a server_name, since an upstream's address has no host to verify")
	}
}

func (v checker) handshake(minVersion string, alpn []string) {
	oneOf(v.at("min_version"), minVersion, "1.0", "1.1", "1.2", "1.3")
	seen := map[string]string{}
	for i, protocol := range alpn {
		v := v.item("alpn", i)
		if protocol == "" || len(protocol) > 255 {
			v.fail("want the name of a protocol, of 1 to 255 bytes")
		}
		if v.http && !slices.Contains([]string{"h2", "http/1.1", "http/1.0"}, protocol) {
			v.fail("HTTP is spoken as h2 or http/1.1, not as %q", protocol)
		}
		unique(v, seen, protocol, protocol)
	}
}

func (v checker) authorities(path string) {
	if path != "" && !v.enough() {
		_, err := v.keyring.authorities(path)
		v.try(err)
	}
}
