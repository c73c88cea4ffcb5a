package snapshot

import (
	"context"
	"time"
)

// A Proxy is what a Snapshot says of a proxy.
type Proxy struct {
	// The counts include those that are not listed.
	ListenerCount   int `json:"listener_count"`
	UpstreamCount   int `json:"upstream_count"`
	ConnectionCount int `json:"connection_count"`

	Listeners []Listener `json:"listeners"`
	// Upstreams that are not up come first.
	Upstreams []Upstream `json:"upstreams"`
	// Connections are those that have moved the most bytes, and in that order.
	Connections []Connection `json:"connections"`
}

// A Listener is one of a proxy's. The sessions of UDP count as connections.
type Listener struct {
	Name    string `json:"name"`
	Address string `json:"address"`
	// Protocol is tcp, tls, http, https or udp.
	Protocol string `json:"protocol"`
	Open     uint64 `json:"open"`
	Limit    uint64 `json:"limit,omitempty"`
	Accepted uint64 `json:"accepted"`
	// Refused counts the connections, requests and datagrams that a list or a limit kept out.
	Refused  uint64 `json:"refused"`
	Requests uint64 `json:"requests"`
	BytesIn  uint64 `json:"bytes_in"`
	BytesOut uint64 `json:"bytes_out"`
}

// Health says whether an upstream gets clients, or why not.
type Health string

// The states of an upstream.
const (
	Up         Health = "up"
	Down       Health = "down"
	Ejected    Health = "ejected"
	Draining   Health = "draining"
	Unresolved Health = "unresolved"
)

// An Upstream is one address in a pool.
type Upstream struct {
	Listener string `json:"listener"`
	Route    string `json:"route,omitempty"`
	// Name is the address as configured, and Resolved one that it stands for.
	Name     string `json:"name"`
	Resolved string `json:"resolved,omitempty"`
	Health   Health `json:"health"`
	Backup   bool   `json:"backup,omitempty"`
	Weight   int    `json:"weight"`
	Open     uint64 `json:"open"`
	Limit    uint64 `json:"limit,omitempty"`
	// Connects and Failures cover all addresses of Name.
	Connects uint64 `json:"connects"`
	Failures uint64 `json:"failures"`
}

// A Connection is a client, or a UDP session.
type Connection struct {
	Core int `json:"core"`
	// Began is the proxy's uptime at its start.
	Began      time.Duration `json:"began_ns"`
	Age        time.Duration `json:"age_ns"`
	Listener   string        `json:"listener"`
	Client     string        `json:"client"`
	ServerName string        `json:"server_name,omitempty"`
	// Upstream is the address that was tried last, if any.
	Upstream string `json:"upstream,omitempty"`
	BytesIn  uint64 `json:"bytes_in"`
	BytesOut uint64 `json:"bytes_out"`
}

// A ProxyFunc describes a proxy, with at most limit connections. It leaves out
// those of a core that has not answered when ctx is done.
type ProxyFunc func(ctx context.Context, limit int) *Proxy

type proxyKey struct{}

// WithProxy returns the context for a request to the inspector of a proxy.
func WithProxy(ctx context.Context, look ProxyFunc) context.Context {
	return context.WithValue(ctx, proxyKey{}, look)
}

// ProxyFrom returns what WithProxy was given, or nil.
func ProxyFrom(ctx context.Context) ProxyFunc {
	look, _ := ctx.Value(proxyKey{}).(ProxyFunc)
	return look
}
