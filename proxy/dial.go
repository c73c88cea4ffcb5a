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

var errUnresolved = errors.New("no upstream's name has been resolved")

// connect tries each server of pool once, for a client of from. Those that a
// shortage of ours kept it from are tried again, for up to the connect timeout.
func (c *connection) connect(t *core.Task, from *socket, pool *pool) (conn *net.Conn, err error) {
	err = errUnresolved
	var missed []*server
	search := pool.search()
	for s := search.next(&c.Client); s != nil; s = search.next(&c.Client) {
		s.upstream.attempts.Add(1)
		conn, err = c.attempt(t, from, pool, s)
		if err == nil || stopping(err) {
			return conn, err
		}
		if shortage(err) {
			missed = append(missed, s)
		}
		if err := t.YieldIfNeeded(); err != nil { // an attempt can fail without ever waiting
			return nil, err
		}
	}
	began := uptime()
	for pause := minShortagePause; len(missed) > 0 && uptime()-began < pool.ConnectTimeout; pause = min(2*pause, maxShortagePause) {
		if _, err := core.Sleep(pause).Await(t); err != nil {
			return nil, err
		}
		s := missed[0]
		missed = missed[1:]
		conn, err = c.attempt(t, from, pool, s)
		if err == nil || stopping(err) {
			return conn, err
		}
		if shortage(err) {
			missed = append(missed, s)
		}
	}
	return nil, err
}

// attempt connects to s, which stays acquired if that succeeds.
func (c *connection) attempt(t *core.Task, from *socket, pool *pool, s *server) (*net.Conn, error) {
	c.server = s
	s.acquire()
	conn, err := c.dial(from, s, pool.ConnectTimeout).Await(t)
	if err == nil {
		err = c.sendHeader(t, conn, pool.SendProxy)
	}
	err = clarify(s.ip, err)
	s.observe(pool.HealthCheck, err)
	if err != nil {
		s.release()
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

func (c *connection) dial(from *socket, s *server, timeout time.Duration) future.Awaitable[*net.Conn] {
	if s.network != "unix" && !s.ip.IsValid() {
		return c.dialName(from, s, timeout)
	}
	var dialer net.Dialer
	if to := s.place(); c.ownSocketAt(to) != nil {
		dialer.Control = func(_, _ string, raw syscall.RawConn) error { return c.guardLoop(from, to, raw) }
	}
	return core.Timeout(timeout, dialer.Dial(s.network, s.address))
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
