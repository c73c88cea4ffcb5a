package proxy

import (
	"log/slog"
	"sync/atomic"
	"time"
)

// A spell is a state that ends by itself. While there is none, asking reads no clock.
type spell struct{ until atomic.Int64 } // by uptime

func (s *spell) begin(c *clock, d time.Duration) {
	now := c.uptime()
	s.until.Store(int64(max(now+d, d))) // the sum may overflow
}

func (s *spell) end() { s.until.Store(0) }

func (s *spell) holds(c *clock) bool {
	until := s.until.Load()
	return until != 0 && s.lasts(c, until)
}

func (s *spell) lasts(c *clock, until int64) bool {
	if int64(c.uptime()) < until {
		return true
	}
	s.until.CompareAndSwap(until, 0)
	return false
}

// conduct is how a server has treated the clients that it accepted. It is kept
// apart from health, since a server that fails every request may pass every probe.
type conduct struct {
	errors   atomic.Int64 // in a row; an ejection leaves them, so that one more renews it
	failedAt atomic.Int64 // the last of them, by uptime
	ejected  spell
	sentence atomic.Int64 // the length of the last ejection, until a client is served
	outrun   spell        // another address of its name has connected while it was silent
}

// served notes that s has answered a client.
func (s *server) served() {
	if s.errors.Load() == 0 || s.ejected.holds(&s.upstream.clock) {
		return
	}
	s.errors.Store(0)
	if s.sentence.Swap(0) != 0 {
		s.report(slog.LevelInfo, "upstream serves again")
	}
}

// pardon forgets s's failures.
func (s *server) pardon() {
	s.ejected.end()
	s.errors.Store(0)
	s.sentence.Store(0)
}

// failed notes that s has failed a client that it had accepted.
func (s *server) failed(cause error) {
	p := s.upstream.pool.Load()
	if p == nil || p.OutlierDetection.Enabled == Off || s.ejected.holds(&s.upstream.clock) {
		return
	}
	s.failedAt.Store(int64(s.upstream.uptime()))
	if s.errors.Add(1) >= int64(p.OutlierDetection.ConsecutiveErrors) {
		p.review(s, cause)
	}
}

// review ejects s if another member is doing well. If all that are left fail as s
// does, the fault is not the ejected ones' own, and they return to share the load.
func (p *pool) review(s *server, cause error) {
	if !p.reviewing.TryLock() {
		return // its next failure brings s here again
	}
	defer p.reviewing.Unlock()
	rules, members := p.OutlierDetection, p.roster.Load().members
	var out, well, doubtful int
	for _, m := range members {
		switch errors := m.errors.Load(); {
		case m.ejected.holds(&m.upstream.clock):
			out++
		case m.server == s, m.drain, !m.up(p.HealthCheck.Mode):
		case errors == 0, s.upstream.uptime()-time.Duration(m.failedAt.Load()) > rules.EjectionTime: // a backup may have had no chance since
			well++
		case errors < int64(rules.ConsecutiveErrors):
			doubtful++
		}
	}
	switch {
	case s.ejected.holds(&s.upstream.clock):
	case well > 0 && (out == 0 || (out+1)*100 <= rules.MaxEjectionPercent*len(members)):
		last := time.Duration(s.sentence.Load())
		length := max(last+min(last, rules.MaxEjectionTime-last), rules.EjectionTime)
		s.sentence.Store(int64(length))
		s.ejected.begin(&s.upstream.clock, length)
		s.upstream.ejections.Add(1)
		s.report(slog.LevelWarn, "upstream is ejected", "for", length, "error", cause)
	case well+doubtful == 0 && out > 0:
		for _, m := range members {
			if m.ejected.holds(&m.upstream.clock) {
				m.ejected.end()
				m.sentence.Store(0)
				m.report(slog.LevelWarn, "upstream is taken back, since the others fail too")
			}
		}
	}
}
