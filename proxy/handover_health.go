package proxy

import (
	"log/slog"

	"github.com/percore/percore/internal/succession"
)

// eachServer calls f with every server of the plan in force, and the name by which
// a successor knows it.
func (p *Proxy) eachServer(f func(name succession.Server, s *server, check HealthCheck)) {
	for _, pool := range p.plan.Load().pools {
		for _, m := range pool.roster.Load().members {
			u := m.upstream
			f(succession.Server{Listener: u.listener, Route: u.route, Address: m.address}, m.server, pool.HealthCheck)
		}
	}
}

func (p *Proxy) serversDown() (down []succession.Server) {
	p.eachServer(func(name succession.Server, s *server, check HealthCheck) {
		if !s.up(check.Mode) {
			down = append(down, name)
		}
	})
	return down
}

// inheritHealth spares clients the servers that the predecessor has found to be
// down, until they have proved otherwise.
func (p *Proxy) inheritHealth(down []succession.Server) {
	isDown := map[succession.Server]bool{}
	for _, name := range down {
		isDown[name] = true
	}
	p.eachServer(func(name succession.Server, s *server, check HealthCheck) {
		if !isDown[name] || check.Mode == HealthOff {
			return
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.rest()
		s.streak.Store(0)
		s.down.Store(true)
		s.report(slog.LevelWarn, "upstream is down", "error", "the predecessor has found it so")
	})
}
