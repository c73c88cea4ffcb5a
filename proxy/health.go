package proxy

import (
	"context"
	"log/slog"
	stdnet "net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"
)

func (m HealthMode) active() bool  { return m == HealthActive || m == HealthBoth }
func (m HealthMode) passive() bool { return m == HealthPassive || m == HealthBoth }

// health is the verdict on an upstream. While all is well, cores only read it.
type health struct {
	down atomic.Bool
	// restingSince is when, by uptime, it last failed or was tried while down.
	restingSince atomic.Int64

	// mu orders changes, and is never held across anything that waits.
	mu sync.Mutex
	// streak counts the outcomes in a row that speak against the verdict.
	streak atomic.Int64
}

var processStart = time.Now()

// uptime is a monotonic clock that fits an atomic.
func uptime() time.Duration { return time.Since(processStart) }

func (h *health) up(mode HealthMode) bool { return mode == HealthOff || !h.down.Load() }

// usable reports whether a client should be sent to the upstream.
func (h *health) usable(check *HealthCheck) bool {
	return h.up(check.Mode) || check.Mode == HealthPassive && uptime()-time.Duration(h.restingSince.Load()) >= check.Interval
}

func (h *health) rest() { h.restingSince.Store(int64(uptime())) }

// observe takes the outcome of a client's attempt to connect.
func (u *upstream) observe(check HealthCheck, err error) {
	switch {
	case check.Mode == HealthPassive:
		check.UpAfter = 1 // there are no probes to count
	case !check.Mode.passive(), err == nil && u.down.Load():
		return
	}
	u.judge(check, err)
}

// judge takes one piece of evidence.
func (u *upstream) judge(check HealthCheck, err error) {
	failed := err != nil
	if !failed && !u.down.Load() && u.streak.Load() == 0 {
		return
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if failed {
		u.rest()
	}
	switch {
	case failed == u.down.Load():
		u.streak.Store(0)
	case failed && u.streak.Add(1) >= int64(check.DownAfter):
		u.streak.Store(0)
		u.down.Store(true)
		u.report(slog.LevelWarn, "upstream is down", "error", err)
	case !failed && u.streak.Add(1) >= int64(check.UpAfter):
		u.streak.Store(0)
		u.down.Store(false)
		u.report(slog.LevelInfo, "upstream is up")
	}
}

// watchSettings is the part of a Pool on which probes and look-ups depend.
type watchSettings struct {
	health          HealthCheck
	sendProxy       HeaderVersion
	resolveInterval time.Duration
}

func (p *pool) watchSettings() watchSettings {
	return watchSettings{p.HealthCheck, p.SendProxy, p.ResolveInterval}
}

func (u *upstream) keepProbing(ctx context.Context, settings watchSettings) {
	// An upstream that expects a header would log a probe without one as an error.
	header := settings.sendProxy.header(netip.AddrPort{}, netip.AddrPort{})
	probe := func(address string, timeout time.Duration) error {
		conn, err := (&stdnet.Dialer{Timeout: timeout}).DialContext(ctx, u.network, address)
		if err != nil {
			return err
		}
		defer conn.Close()
		if header != nil {
			_, err = conn.Write(header)
		}
		return err
	}
	for ticks := time.Tick(settings.health.Interval); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		if err := u.reach(settings.health.Timeout, probe); err == nil || upstreamsFault(err) {
			u.judge(settings.health, err)
		}
	}
}
