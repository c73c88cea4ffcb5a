package proxy

import (
	"log/slog"
	"sync"
	"sync/atomic"
	"time"
)

func (m HealthMode) active() bool  { return m == HealthActive || m == HealthBoth }
func (m HealthMode) passive() bool { return m == HealthPassive || m == HealthBoth }

// health is the verdict on a server. While all is well, cores only read it.
type health struct {
	down atomic.Bool
	// restingSince is when, by uptime, it last failed or was tried while down.
	restingSince atomic.Int64

	// mu orders changes, and is never held across anything that waits.
	mu sync.Mutex
	// streak counts the outcomes in a row that speak against the verdict.
	streak atomic.Int64
	// connects is the streak of clients' connects where probes ask for more than
	// that, so that a connect cannot make up for a probe that has failed.
	connects atomic.Int64
}

func (h *health) up(mode HealthMode) bool { return mode == HealthOff || !h.down.Load() }

func (h *health) setDown(down bool) {
	h.streak.Store(0)
	h.connects.Store(0)
	h.down.Store(down)
}

// usable reports whether a client should be sent to s.
func (s *server) usable(check *HealthCheck) bool {
	if s.ejected.holds(&s.upstream.clock) || s.outrun.holds(&s.upstream.clock) {
		return false
	}
	return s.up(check.Mode) || check.Mode == HealthPassive && s.upstream.uptime()-time.Duration(s.restingSince.Load()) >= check.Interval
}

func (s *server) rest() { s.restingSince.Store(int64(s.upstream.uptime())) }

// observe takes the outcome of a use of s on a client's behalf. A failure that
// is not the server's fault counts for nothing.
func (s *server) observe(check HealthCheck, err error) {
	if err != nil {
		if !upstreamsFault(err) {
			return
		}
		s.upstream.failures.Add(1)
	}
	switch {
	case check.Mode == HealthPassive:
		check.UpAfter = 1 // there are no probes to count
	case !check.Mode.passive(), err == nil && s.down.Load():
		return
	case check.asks():
		s.weigh(&s.connects, &check, err)
		return
	}
	s.weigh(&s.streak, &check, err)
}

// judge takes the outcome of a probe.
func (s *server) judge(check HealthCheck, err error) { s.weigh(&s.streak, &check, err) }

// weigh takes one piece of evidence, which lengthens or ends a streak of s.
func (s *server) weigh(streak *atomic.Int64, check *HealthCheck, err error) {
	failed := err != nil
	if !failed && !s.down.Load() && streak.Load() == 0 {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if failed {
		s.rest()
	}
	switch {
	case failed == s.down.Load():
		streak.Store(0)
	case failed && streak.Add(1) >= int64(check.DownAfter):
		s.setDown(true)
		s.report(slog.LevelWarn, "upstream is down", "error", err)
	case !failed && streak.Add(1) >= int64(check.UpAfter):
		s.setDown(false)
		s.report(slog.LevelInfo, "upstream is up")
	}
}
