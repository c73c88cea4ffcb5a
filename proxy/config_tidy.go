package proxy

import (
	"slices"
	"strings"

	"github.com/percore/percore/internal/spelling"
)

// tidied returns c with its addresses, server names and log output in the forms
// that the rest of the package reads. It serves files, flags and Go programs
// alike, and leaves the caller's slices as they are.
func (c Config) tidied() Config {
	c.Admin.Address = tidyAddress(c.Admin.Address)
	if spelling.Off(c.Admin.Address) {
		c.Admin = Admin{}
	}
	c.Handover = strings.TrimPrefix(tidyAddress(c.Handover), unixPrefix)
	if spelling.Off(c.Handover) {
		c.Handover = ""
	}
	c.AccessLog.Output = tidyOutput(c.AccessLog.Output)
	c.Listeners = mapSlice(c.Listeners, Listener.tidied)
	return c
}

func tidyOutput(output string) string {
	switch {
	case spelling.Off(output):
		return ""
	case spelling.On(output), output == "-", strings.EqualFold(output, "stdout"):
		return "stdout"
	case strings.EqualFold(output, "stderr"):
		return "stderr"
	}
	return output
}

func (l Listener) tidied() Listener {
	l = l.tidiedUDP()
	l.Address = tidyAddress(l.Address)
	l.Pool = l.Pool.tidied()
	l.Routes = mapSlice(l.Routes, Route.tidied)
	return l
}

func (r Route) tidied() Route {
	r.ServerNames, r.Hosts = tidyNames(r.ServerNames), tidyNames(r.Hosts)
	r.Pool = r.Pool.tidied()
	return r
}

func tidyNames(names []string) []string {
	names = slices.Clone(names)
	for i, name := range names {
		// As in nginx, ".example.com" is the domain and all that is under it.
		if domain, ok := strings.CutPrefix(name, "."); ok && isHostName(canonicalName(domain)) {
			names[i] = domain
			names = append(names, "*"+name)
		}
	}
	return names
}

func (p Pool) tidied() Pool {
	p.HealthCheck = p.HealthCheck.tidied()
	p.Upstreams = mapSlice(p.Upstreams, func(u Upstream) Upstream {
		u.Address = tidyAddress(u.Address)
		return u
	})
	return p
}
