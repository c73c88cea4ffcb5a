package proxy

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	stdnet "net"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// backlogPause is the wait before a probe asks a Unix socket with a full queue again.
const backlogPause = 10 * time.Millisecond

// A probeKey is all that decides what a probe does.
type probeKey struct {
	network, address  string
	interval, timeout time.Duration
	sendProxy         HeaderVersion
	dialogue
}

// A probe checks one address for every server that has it and wants that check.
type probe struct {
	probeKey
	tls     *tls.Config // of the pool that asked first; the key says that the others' are alike
	stop    context.CancelFunc
	servers map[*server]HealthCheck // guarded by monitor.mu
}

// watch gives s the probe that its pool asks for, if any.
func (m *monitor) watch(s *server, pool *pool) {
	check := pool.HealthCheck
	key := probeKey{s.network, s.address, check.Interval, check.Timeout, pool.SendProxy, pool.dialogueWith(s)}
	if !check.Mode.active() || s.probe != nil && s.probe.probeKey != key {
		m.unwatch(s)
	}
	if !check.Mode.active() {
		return
	}
	p := m.probes[key]
	if p == nil {
		ctx, stop := context.WithCancel(m.proxy.alive)
		p = &probe{key, pool.tlsFor(s), stop, map[*server]HealthCheck{}}
		m.probes[key] = p
		m.proxy.background.Go(func() { m.keepProbing(ctx, p) })
	}
	s.probe = p
	p.servers[s] = check
}

func (m *monitor) unwatch(s *server) {
	p := s.probe
	if p == nil {
		return
	}
	s.probe = nil
	delete(p.servers, s)
	if len(p.servers) == 0 {
		p.stop()
		delete(m.probes, p.probeKey)
	}
}

func (m *monitor) keepProbing(ctx context.Context, p *probe) {
	for ticks := time.Tick(p.interval); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		if !m.probeSlots.take(ctx) {
			return
		}
		var err error
		if p.dialogue == (dialogue{}) {
			err = p.run(ctx)
		} else {
			err = p.converse(ctx, m.proxy.runtime)
		}
		m.probeSlots.give()
		if err != nil && !upstreamsFault(err) {
			continue
		}
		m.mu.Lock()
		for s, check := range p.servers {
			s.judge(check, err)
		}
		m.mu.Unlock()
	}
}

func (k probeKey) run(ctx context.Context) error {
	dial := k.dialTCP
	if k.network == "unix" {
		dial = k.dialUnix
	}
	conn, err := dial(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	// An upstream that expects a header would log a probe without one as an error.
	if header := k.sendProxy.header(addrPort(conn.LocalAddr()), addrPort(conn.RemoteAddr())); header != nil {
		_, err = conn.Write(header)
	}
	return err
}

// dialTCP times out only if the kernel still has no answer. A plain deadline
// would also pass while this process is stalled, and beat an answer that has come.
func (k probeKey) dialTCP(ctx context.Context) (stdnet.Conn, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	dialer := stdnet.Dialer{KeepAlive: -1, Control: func(_, _ string, raw syscall.RawConn) error {
		go func() {
			for sleep(ctx, k.timeout) {
				if !answered(raw) {
					cancel(os.ErrDeadlineExceeded)
				}
			}
		}()
		return nil
	}}
	conn, err := dialer.DialContext(ctx, k.network, k.address)
	if err != nil && errors.Is(context.Cause(ctx), os.ErrDeadlineExceeded) {
		return nil, fmt.Errorf("dial tcp %s: %w", k.address, os.ErrDeadlineExceeded)
	}
	return conn, clarify(placeOfIP(k.address).ip, err)
}

// answered reports whether the socket's peer is not keeping it waiting.
func answered(raw syscall.RawConn) bool {
	waiting := false
	_ = raw.Control(func(fd uintptr) { // a socket that is closed waits for nothing
		info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO)
		waiting = err != nil || info.State == unix.BPF_TCP_SYN_SENT
	})
	return !waiting
}

// dialUnix waits for room in a full queue, as TCP does. It counts its pauses
// rather than the clock, on which a stall of this process would show.
func (k probeKey) dialUnix(ctx context.Context) (stdnet.Conn, error) {
	for waited := time.Duration(0); ; waited += backlogPause {
		conn, err := new(stdnet.Dialer).DialContext(ctx, k.network, k.address)
		if !errors.Is(err, syscall.EAGAIN) || waited >= k.timeout {
			return conn, err
		}
		if !sleep(ctx, backlogPause) {
			return nil, ctx.Err()
		}
	}
}
