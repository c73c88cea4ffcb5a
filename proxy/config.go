package proxy

import (
	"net/netip"
	"time"

	"github.com/percore/percore/core"
)

// Config describes a proxy. Only Listeners is required: here and in the types
// below, a zero field means the default.
type Config struct {
	// Listeners are the sockets that accept clients.
	Listeners []Listener `config:"listeners"`

	// Backend is the kernel interface to use. Empty leaves the choice to
	// PERCORE_BACKEND, and then to [core.Auto].
	Backend core.Backend `config:"backend" words:"auto io_uring=uring io_uring-full io_uring-basic io_uring-files epoll"`

	// Cores is the number of cores to run. Zero leaves it to the runtime.
	Cores int `config:"cores,zero"`

	// NoSpin makes a core sleep as soon as it has no work, which saves CPU time
	// at moderate load and adds latency. See [core.Config].Spin.
	NoSpin bool `config:"no_spin"`

	// MaxConnections limits the open client connections of all listeners
	// together; one more is reset. Zero means no limit. If there are several
	// listeners, a quarter of it is divided among them, and kept for each.
	MaxConnections int `config:"max_connections,limit"`

	// ShutdownDelay is how long a stopping proxy fails its readiness check but
	// still accepts, so that a load balancer in front has time to notice.
	ShutdownDelay time.Duration `config:"shutdown_delay,zero"`

	// DrainTimeout is how long open connections may go on once accepting has
	// stopped. The default is [DefaultDrainTimeout].
	DrainTimeout time.Duration `config:"drain_timeout,never"`

	// Handover is the path of a Unix socket, for this user alone. A proxy that
	// is run with the same path takes this one's listeners, admin endpoint and
	// connections, as this one takes those of any that it finds there.
	Handover string `config:"handover"`

	// Admin is the HTTP endpoint for metrics and health, off by default.
	Admin Admin `config:"admin"`

	// AccessLog records each connection when it closes, and is off by default.
	AccessLog AccessLog `config:"access_log"`
}

// Admin describes the HTTP endpoint that serves /metrics, /healthz and /readyz.
type Admin struct {
	// Address is "host:port" or "unix:/path". Empty means no endpoint.
	Address string `config:"address,main"`

	// RemoteDebug serves the task inspector and pprof to every client that can
	// reach Address, not only to those on loopback.
	RemoteDebug bool `config:"remote_debug"`
}

// AccessLog describes where connection records go.
type AccessLog struct {
	// Output is "stdout", "stderr" or a file to append to. Empty means no log.
	Output string `config:"output,main"`

	// Format is "json", the default, or "text".
	Format string `config:"format" words:"json text=plain=logfmt"`
}

// A Listener accepts clients on one address.
type Listener struct {
	// Name identifies the listener in logs and metrics. The default is Address.
	Name string `config:"name"`

	// Address is "host:port", ":port" or "unix:/path". ":port" is every interface,
	// and "0.0.0.0:port" only their IPv4 addresses.
	Address string `config:"address"`

	// HTTP makes the listener a reverse proxy for HTTP/1.0, 1.1 and 2, which routes
	// and balances each request by itself. It can have no Router and no SendProxy.
	HTTP bool `config:"http"`

	// UDP makes the listener relay datagrams, as does an Address that starts with
	// "udp://". Those of one client form a session, which stays with one upstream.
	UDP bool `config:"udp"`

	// Responses ends a UDP session once it has had so many for each of its client's
	// datagrams. Zero leaves that to IdleTimeout.
	Responses int `config:"responses" also:"proxy_responses"`

	Access
	Limits

	// Pool takes the connections that no route matches. It may be zero if there
	// are Routes, and such connections are then closed.
	Pool

	HTTPLimits
	// HTTPRules of a listener apply to its own pool. Its header changes and its
	// ResponseTimeout also apply to its routes.
	HTTPRules

	// Routes choose a pool by the server name in the client's TLS hello or, with
	// HTTP, by each request's host and path.
	Routes []Route `config:"routes"`

	// Router, if not nil, is asked first where each client goes. The listener
	// then needs neither Upstreams nor Routes.
	Router Router

	// Certificates make the listener terminate TLS. A client gets the first one
	// that suits it, or else the first. Without any, TLS passes through.
	Certificates []Certificate `config:"certificates"`

	// TLS is what a listener with Certificates asks of its clients.
	TLS ListenerTLS `config:"tls"`

	// AcceptProxy requires a PROXY protocol header, of either version, at the
	// start of every connection.
	AcceptProxy bool `config:"accept_proxy"`

	// TrustedSources are the peers that may connect when AcceptProxy is set.
	// A TCP listener must name some, since a header can claim any address.
	// A Unix listener takes none: the socket's permissions decide.
	TrustedSources []netip.Prefix `config:"trusted_sources,split"`

	// HandshakeTimeout limits the wait for a client's PROXY header and its TLS
	// hello or handshake. The default is [DefaultHandshakeTimeout].
	HandshakeTimeout time.Duration `config:"handshake_timeout,limit"`

	// IdleTimeout closes a connection on which no byte has moved in either
	// direction for this long. The default is [DefaultIdleTimeout], but
	// 75 seconds between HTTP requests and [DefaultSessionTimeout] for UDP.
	IdleTimeout time.Duration `config:"idle_timeout,limit" also:"session_timeout"`
}

// A Route sends the clients that ask for certain server names to its own pool,
// which inherits nothing from the listener's.
type Route struct {
	// Name identifies the route in logs and metrics, and to a [Router]. The
	// default is the first of ServerNames or Hosts, followed by PathPrefix.
	Name string `config:"name"`

	// ServerNames are exact names, or wildcards such as "*.example.com", which
	// match one or more labels in place of the star. Case is ignored. An exact
	// name wins over a wildcard, and a longer wildcard over a shorter one.
	// A named route of a listener that has a Router needs none.
	ServerNames []string `config:"server_names,split"`

	// Hosts are as ServerNames, for the Host of an HTTP request without its port.
	// There the two mean the same, and none means any host.
	Hosts []string `config:"hosts,split"`

	// PathPrefix limits an HTTP route to the paths that begin with these whole
	// segments, once they are cleaned. The most exact host wins, and then the
	// longest prefix.
	PathPrefix string `config:"path_prefix"`

	// StripPrefix removes PathPrefix from the requests.
	StripPrefix bool `config:"strip_prefix"`

	Access
	HTTPRules
	Pool
}

// A Pool is a set of interchangeable upstreams.
type Pool struct {
	// Upstreams are the servers that connections are relayed to.
	Upstreams []Upstream `config:"upstreams,split"`

	// Balance chooses among the healthy upstreams. The default is [RoundRobin].
	Balance Balance `config:"balance" words:"round_robin=rr least_connections=least_conn hash=source=source_hash=ip_hash=consistent_hash=ring_hash=maglev"`

	// HashHeader makes an HTTP listener [Hash] this field of a request in place of
	// the client's address. Requests without it are taken in turn.
	HashHeader string `config:"hash_header"`

	// Balancer, if not nil, chooses in place of Balance.
	Balancer Balancer

	// ConnectTimeout limits one attempt to connect, after which another upstream
	// is tried. The default is [DefaultConnectTimeout].
	ConnectTimeout time.Duration `config:"connect_timeout,limit"`

	// ResolveInterval is how often host names are looked up again. The default
	// is 30 seconds.
	ResolveInterval time.Duration `config:"resolve_interval,never"`

	// SendProxy is the PROXY protocol header that upstreams get. Empty means none.
	SendProxy HeaderVersion `config:"send_proxy" words:"v1=1=on v2=2 =off"`

	// HealthCheck decides which upstreams are healthy.
	HealthCheck HealthCheck `config:"health_check"`

	// OutlierDetection ejects an upstream that accepts clients and then fails them.
	OutlierDetection OutlierDetection `config:"outlier_detection" also:"ejection"`

	// MaxQueue is how many clients may wait while every upstream is at its
	// MaxConnections; 1024 by default. One more is refused.
	MaxQueue int `config:"max_queue" also:"queue queue_size max_pending_requests"`

	// QueueTimeout limits that wait. The default is ConnectTimeout.
	QueueTimeout time.Duration `config:"queue_timeout,limit" also:"timeout_queue"`

	// UpstreamTLS encrypts the connections to the upstreams.
	UpstreamTLS UpstreamTLS `config:"upstream_tls" also:"proxy_ssl"`
}

// An Upstream is a server behind the proxy.
type Upstream struct {
	// Address is "host:port" or "unix:/path". A host name that ends in a dot is
	// absolute: the resolver's search list does not apply.
	//
	// For HTTP it may also be "https://host:port", which verifies the certificate
	// and negotiates the version, or "h2c://host:port" for HTTP/2 in clear text.
	Address string `config:"address,main"`

	// Weight is the upstream's share of connections relative to the rest of its
	// pool, from 1, the default, to 1000.
	Weight int `config:"weight"`

	// Backup keeps the upstream for the clients that no other healthy one can serve.
	Backup bool `config:"backup"`

	// Drain gives it no new connections or requests. Open ones go on.
	Drain bool `config:"drain" also:"draining down disabled"`

	// MaxConnections limits the connections that the pool has open to each of its
	// addresses, or for HTTP the requests in progress. Zero means no limit.
	MaxConnections int `config:"max_connections,limit" also:"maxconn max_conns"`
}

// A Certificate names the PEM files of a TLS identity. They may be one file.
type Certificate struct {
	// CertFile holds the certificate and any intermediates, in any order.
	CertFile string `config:"cert_file,main"`

	// KeyFile holds its private key, unencrypted. The default is CertFile.
	KeyFile string `config:"key_file"`
}

// HealthCheck describes when an upstream leaves its pool and when it returns.
type HealthCheck struct {
	// Mode says what counts as evidence. The default is [HealthBoth].
	Mode HealthMode `config:"mode,main" words:"both=on active passive off"`

	// Interval is the time between probes. With [HealthPassive] it is how long a
	// down upstream rests before a client tries it. The default is 2 seconds.
	Interval time.Duration `config:"interval"`

	// Timeout limits one probe. The default is the shorter of Interval and the
	// pool's ConnectTimeout.
	Timeout time.Duration `config:"timeout,limit"`

	// DownAfter is how many failures in a row take an upstream out; 3 by default.
	DownAfter int `config:"down_after" also:"fall unhealthy_threshold"`

	// UpAfter is how many good probes in a row bring it back; 2 by default.
	UpAfter int `config:"up_after" also:"rise healthy_threshold"`

	// Probe is what a probe asks once it has connected.
	Probe
}

// Balance is a way to choose an upstream.
type Balance string

// The ways to choose an upstream. All respect weights.
const (
	RoundRobin       Balance = "round_robin"       // each in turn
	LeastConnections Balance = "least_connections" // fewest open connections for its weight
	Hash             Balance = "hash"              // by the client's IP address, consistently
)

// HeaderVersion is a version of the PROXY protocol.
type HeaderVersion string

// The versions of the PROXY protocol.
const (
	HeaderV1 HeaderVersion = "v1" // text
	HeaderV2 HeaderVersion = "v2" // binary
)

// HealthMode says how an upstream's health is judged.
type HealthMode string

// The ways to judge health.
const (
	HealthBoth    HealthMode = "both"    // active and passive together
	HealthActive  HealthMode = "active"  // by probes
	HealthPassive HealthMode = "passive" // by the connects made for clients
	HealthOff     HealthMode = "off"     // every upstream counts as healthy
)
