package proxy

import (
	"errors"
	"syscall"
	"time"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/net"
)

// The bounds of the pause before another try after a shortage, which doubles.
const (
	minShortagePause = 5 * time.Millisecond
	maxShortagePause = 250 * time.Millisecond
)

// connect tries each server of pool once, for a client of from. Those that a
// shortage of ours kept it from are tried again, for up to the connect timeout.
func (c *connection) connect(t *core.Task, from *listener, pool *pool) (*net.Conn, error) {
	conn, err := c.tryEach(t, from, pool.search(c.core()))
	if !shortage(err) {
		return conn, err
	}
	began := c.front.proxy.uptime()
	for pause := minShortagePause; shortage(err) && c.front.proxy.uptime()-began < pool.ConnectTimeout; pause = min(2*pause, maxShortagePause) {
		if _, err := core.Sleep(pause).Await(t); err != nil {
			return nil, err
		}
		missed, _ := errors.AsType[missedError](err)
		conn, err = c.tryEach(t, from, missed.again)
	}
	return conn, err
}

// A missedError is a shortage, with a search for the servers that it kept a client from.
type missedError struct {
	error
	again search
}

func (e missedError) Unwrap() error { return e.error }

// tryEach connects to the first server of search that answers, which stays acquired.
func (c *connection) tryEach(t *core.Task, from *listener, search search) (*net.Conn, error) {
	var failure, short error
	var missed []*server
	for {
		s, err := search.take(t, &c.Client)
		if s == nil {
			if short != nil && !stopping(err) {
				return nil, missedError{short, search.only(missed)}
			}
			if failure != nil && errors.Is(err, errNoServer) {
				return nil, failure
			}
			return nil, err
		}
		conn, err := c.attempt(t, from, &search, s)
		if err == nil || stopping(err) {
			return conn, err
		}
		failure = err
		if shortage(err) {
			short, missed = err, append(missed, c.server)
		}
		if err := t.YieldIfNeeded(); err != nil { // an attempt can fail without ever waiting
			return nil, err
		}
	}
}

// attempt connects to s, which search has just given, or to a sibling that is
// quicker. That becomes c.server, and is released unless the attempt succeeds.
func (c *connection) attempt(t *core.Task, from *listener, search *search, s *server) (conn *net.Conn, err error) {
	pool := search.pool
	c.server = s
	s.upstream.attempts.of(c.core()).Add(1)
	if search.roster.members[search.last].siblings {
		c.server, conn, err = search.race(t, s, func(s *server) future.Awaitable[*net.Conn] {
			return c.dial(from, s, pool)
		})
	} else {
		conn, err = c.dial(from, s, pool).Await(t)
	}
	if err == nil {
		err = c.sendHeader(t, conn, pool.SendProxy)
	}
	if err == nil && pool.tls != nil {
		err = secure(t, conn, pool.tlsFor(c.server), pool.ConnectTimeout)
	}
	err = clarify(c.front.proxy.world, c.server.ip, err)
	c.server.observe(pool.HealthCheck, err)
	if err != nil {
		c.server.release(c.core())
		c.forgetHop()
		return nil, err
	}
	return conn, nil
}

// sendHeader resets conn if it fails. A new socket has room for a header, so it
// needs no time limit.
func (c *connection) sendHeader(t *core.Task, conn *net.Conn, version HeaderVersion) error {
	header := version.header(c.Source, c.Destination)
	if header == nil {
		return nil
	}
	_, err := conn.Write(header).Await(t)
	if err != nil {
		_ = conn.Reset()
	}
	return err
}

func (c *connection) dial(from *listener, s *server, pool *pool) future.Awaitable[*net.Conn] {
	if s.network != "unix" && !s.ip.IsValid() {
		return c.dialName(from.socket, s, pool.ConnectTimeout)
	}
	dialer := net.Dialer{WritesFirst: pool.SendProxy != "" || pool.tls != nil || c.hasSpoken(from)}
	if to := s.place(); c.ownSocketAt(to) != nil {
		dialer.Control = func(_, _ string, raw syscall.RawConn) error { return c.guardLoop(from.socket, to, raw) }
	}
	return core.Timeout(pool.ConnectTimeout, dialer.Dial(s.network, s.address))
}

// dialName counts timeout from the first socket, and leaves the look-up before
// it to the resolver's own limits: those allow for a name server that is silent.
func (c *connection) dialName(from *socket, s *server, timeout time.Duration) future.Awaitable[*net.Conn] {
	var resolved, limited bool
	dialer := net.Dialer{Resolver: c.front.proxy.options.Resolver}
	dialer.Control = func(_, address string, raw syscall.RawConn) error {
		resolved = true
		return c.guardLoop(from, placeOfIP(address), raw)
	}
	dial := dialer.Dial(s.network, s.address)
	return future.Func(func(cx *future.Context, cancelled bool) future.Poll[*net.Conn] {
		if cancelled {
			dial.Cancel()
		}
		p := dial.Poll(cx)
		if p.Ready || cancelled || limited || !resolved {
			return p
		}
		dial, limited = core.Timeout(timeout, dial), true
		return dial.Poll(cx)
	})
}
