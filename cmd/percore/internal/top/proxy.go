package top

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/percore/percore/internal/snapshot"
)

// proxyBefore returns the proxy of f.before, which may be empty.
func (f frame) proxyBefore() *snapshot.Proxy { return cmp.Or(f.before.Proxy, &snapshot.Proxy{}) }

var listenerColumns = []column{
	{"LISTENER", 0, 0}, {"ADDRESS", 0, 0}, {"PROTO", 0, 1}, {"OPEN", 6, 0}, {"LIMIT", 6, 4}, {"CONNS/s", 7, 0}, {"REQS/s", 6, 3},
	{"REFUSED", 7, 0}, {"IN B/s", 6, 2}, {"OUT B/s", 7, 2}, {"TOTAL", 6, 5},
}

func (f frame) listenerRows() []row {
	find := earlier(f, f.proxyBefore().Listeners, func(l snapshot.Listener) string { return l.Name })
	var rows []row
	for _, l := range f.now.Proxy.Listeners {
		old, elapsed := find(l)
		requests, look := absent, plain
		if l.Protocol == "http" || l.Protocol == "https" {
			requests = growth(old.Requests, l.Requests, elapsed).String()
		}
		if growth(old.Refused, l.Refused, elapsed) > 0 {
			look = warning
		}
		rows = append(rows, row{[]string{
			l.Name, l.Address, l.Protocol, count(float64(l.Open)), limit(l.Limit), growth(old.Accepted, l.Accepted, elapsed).String(), requests,
			count(float64(l.Refused)), growth(old.BytesIn, l.BytesIn, elapsed).String(), growth(old.BytesOut, l.BytesOut, elapsed).String(),
			count(float64(l.Accepted)),
		}, look})
	}
	return rows
}

func limit(n uint64) string {
	if n == 0 {
		return absent
	}
	return count(float64(n))
}

var upstreamColumns = []column{
	{"UPSTREAM", 0, 0}, {"RESOLVED", 0, 1}, {"HEALTH", 0, 0}, {"LISTENER", 0, 0}, {"ROUTE", 0, 2}, {"OPEN", 6, 0}, {"LIMIT", 6, 5},
	{"WEIGHT", 6, 6}, {"CONNS/s", 7, 4}, {"FAILED", 6, 3},
}

var healthStyles = map[snapshot.Health]style{
	snapshot.Down: alarm, snapshot.Unresolved: alarm, snapshot.Ejected: warning, snapshot.Draining: faint,
}

func (f frame) upstreamRows() []row {
	find := earlier(f, f.proxyBefore().Upstreams, func(u snapshot.Upstream) [3]string { return [3]string{u.Listener, u.Route, u.Name} })
	var rows []row
	for _, u := range f.now.Proxy.Upstreams {
		old, elapsed := find(u)
		health := string(u.Health)
		if u.Backup {
			health += ", backup"
		}
		rows = append(rows, row{[]string{
			u.Name, cmp.Or(u.Resolved, absent), health, u.Listener, cmp.Or(u.Route, absent), count(float64(u.Open)), limit(u.Limit),
			strconv.Itoa(u.Weight), growth(old.Connects, u.Connects, elapsed).String(), count(float64(u.Failures)),
		}, healthStyles[u.Health]})
	}
	return rows
}

var connectionColumns = []column{
	{"CLIENT", 0, 0}, {"LISTENER", 0, 0}, {"UPSTREAM", 0, 0}, {"AGE", 7, 1}, {"IN", 6, 2}, {"OUT", 6, 2}, {"B/s", 6, 0},
	{"SERVER NAME", 0, 3}, {"CORE", 4, 4},
}

// connectionRows lists first those that have moved the most since f.before.
func (f frame) connectionRows() []row {
	type connection struct {
		snapshot.Connection
		speed rate
	}
	find := earlier(f, f.proxyBefore().Connections, func(c snapshot.Connection) snapshot.Connection {
		return snapshot.Connection{Core: c.Core, Began: c.Began, Client: c.Client}
	})
	var all []connection
	for _, c := range f.now.Proxy.Connections {
		old, elapsed := find(c)
		all = append(all, connection{c, growth(old.BytesIn+old.BytesOut, c.BytesIn+c.BytesOut, elapsed)})
	}
	slices.SortStableFunc(all, func(a, b connection) int { return cmp.Compare(max(b.speed, 0), max(a.speed, 0)) })
	var rows []row
	for _, c := range all {
		rows = append(rows, row{cells: []string{
			c.Client, c.Listener, cmp.Or(c.Upstream, absent), duration(c.Age), count(float64(c.BytesIn)), count(float64(c.BytesOut)),
			c.speed.String(), cmp.Or(c.ServerName, absent), strconv.Itoa(c.Core),
		}})
	}
	return rows
}
