package proxy

import (
	"cmp"
	"strings"
	"time"
)

// The timeouts that a zero field stands for.
const (
	DefaultConnectTimeout   = 5 * time.Second
	DefaultHandshakeTimeout = 5 * time.Second
	DefaultIdleTimeout      = time.Hour
	DefaultDrainTimeout     = 8 * time.Second
)

// withDefaults returns c tidied, with its defaults filled in and its server names
// in canonical form. It leaves the caller's slices as they are.
func (c Config) withDefaults() Config {
	c = c.tidied()
	c.DrainTimeout = cmp.Or(c.DrainTimeout, DefaultDrainTimeout)
	c.AccessLog.Format = cmp.Or(c.AccessLog.Format, "json")
	c.Listeners = mapSlice(c.Listeners, Listener.withDefaults)
	return c
}

func (l Listener) withDefaults() Listener {
	l = l.withUDPDefaults()
	l.Name = cmp.Or(l.Name, l.Address)
	l.HandshakeTimeout = cmp.Or(l.HandshakeTimeout, DefaultHandshakeTimeout)
	if !l.HTTP { // which has one default for tunnels, and another between requests
		l.IdleTimeout = cmp.Or(l.IdleTimeout, DefaultIdleTimeout)
	}
	l.Pool = l.Pool.withDefaults()
	l.Routes = mapSlice(l.Routes, Route.withDefaults)
	return l
}

func (r Route) withDefaults() Route {
	r.Name = r.name()
	r.ServerNames = mapSlice(r.ServerNames, canonicalName)
	r.Pool = r.Pool.withDefaults()
	return r
}

func (r Route) name() string {
	if hosts := r.hosts(); r.Name == "" && len(hosts) > 0 {
		return canonicalName(hosts[0]) + r.PathPrefix
	}
	return cmp.Or(r.Name, r.PathPrefix)
}

func (p Pool) withDefaults() Pool {
	if p.HashHeader != "" {
		p.Balance = Hash
	}
	p.Balance = cmp.Or(p.Balance, RoundRobin)
	p.ConnectTimeout = cmp.Or(p.ConnectTimeout, DefaultConnectTimeout)
	p.ResolveInterval = cmp.Or(p.ResolveInterval, 30*time.Second)
	p.Upstreams = mapSlice(p.Upstreams, func(u Upstream) Upstream {
		u.Weight = cmp.Or(u.Weight, 1)
		return u
	})
	h := &p.HealthCheck
	h.Mode = cmp.Or(h.Mode, HealthBoth)
	h.Interval = cmp.Or(h.Interval, 2*time.Second)
	h.Timeout = cmp.Or(h.Timeout, min(h.Interval, p.ConnectTimeout))
	h.DownAfter = cmp.Or(h.DownAfter, 3)
	h.UpAfter = cmp.Or(h.UpAfter, 2)
	h.Probe = h.withDefaults()
	p.OutlierDetection = p.OutlierDetection.withDefaults(h.Mode)
	p.MaxQueue = cmp.Or(p.MaxQueue, defaultMaxQueue)
	p.QueueTimeout = cmp.Or(p.QueueTimeout, p.ConnectTimeout)
	return p
}

// canonicalName spells a host name as package sni does.
func canonicalName(name string) string { return strings.ToLower(strings.TrimSuffix(name, ".")) }

func mapSlice[T, U any](in []T, f func(T) U) (out []U) {
	for _, v := range in {
		out = append(out, f(v))
	}
	return out
}
