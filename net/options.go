package net

import (
	"cmp"
	"errors"
	"os"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/internal/poll"
	"github.com/percore/percore/internal/reactor"
	"github.com/percore/percore/internal/world"
	"github.com/percore/percore/net/internal/layer"
)

func setOption(w world.World, sys, level, name, value int) error {
	return os.NewSyscallError("setsockopt", w.SetOption(sys, level, name, value))
}

func getOption(w world.World, sys, level, name int) (int, error) {
	value, err := w.Option(sys, level, name)
	return value, os.NewSyscallError("getsockopt", err)
}

// isOn reports whether a socket-level option is set.
func isOn(w world.World, sys, name int) bool {
	value, err := getOption(w, sys, unix.SOL_SOCKET, name)
	return err == nil && value != 0
}

func (s *socket) setOption(level, name, value int) error {
	return s.control("set", func(sys int) error { return setOption(s.home.World, sys, level, name, value) })
}

func oneIf(on bool) int {
	if on {
		return 1
	}
	return 0
}

// SetNoDelay says whether TCP sends small writes at once, as it does by
// default, or holds them back by Nagle's algorithm.
func (c *Conn) SetNoDelay(on bool) error {
	return c.setOption(unix.IPPROTO_TCP, unix.TCP_NODELAY, oneIf(on))
}

// SetKeepAlive configures TCP keep-alive probes, which are on by default. As in
// the standard library, a zero field means 15 seconds or 9 probes, and a
// negative one is left as it is.
func (c *Conn) SetKeepAlive(config KeepAliveConfig) error {
	return c.control("set", func(sys int) error { return setKeepAlive(c.home.World, sys, config) })
}

func setKeepAlive(w world.World, sys int, config KeepAliveConfig) error {
	seconds := func(d time.Duration) int {
		if d < 0 {
			return -1
		}
		return int((cmp.Or(d, 15*time.Second)-1)/time.Second) + 1
	}
	for _, o := range [...]struct{ name, value int }{
		{unix.TCP_KEEPIDLE, seconds(config.Idle)},
		{unix.TCP_KEEPINTVL, seconds(config.Interval)},
		{unix.TCP_KEEPCNT, cmp.Or(config.Count, 9)},
	} {
		if o.value < 0 {
			continue
		}
		if err := setOption(w, sys, unix.IPPROTO_TCP, o.name, o.value); err != nil {
			return err
		}
	}
	return setOption(w, sys, unix.SOL_SOCKET, unix.SO_KEEPALIVE, oneIf(config.Enable))
}

// keepAliveOf combines the two keep-alive fields of a Dialer or a ListenConfig.
func keepAliveOf(idle time.Duration, config KeepAliveConfig) KeepAliveConfig {
	if config.Enable {
		return config
	}
	return KeepAliveConfig{Enable: idle >= 0, Idle: idle}
}

// inherit gives the TCP connection conn the options that it should have from its
// listener, and reports whether it had them all.
func inherit(w world.World, conn, listener int) (had bool) {
	had = true
	for _, o := range [...]struct{ level, name int }{
		{unix.IPPROTO_TCP, unix.TCP_NODELAY},
		{unix.IPPROTO_TCP, unix.TCP_KEEPIDLE},
		{unix.IPPROTO_TCP, unix.TCP_KEEPINTVL},
		{unix.IPPROTO_TCP, unix.TCP_KEEPCNT},
		{unix.SOL_SOCKET, unix.SO_KEEPALIVE},
	} {
		want, err := getOption(w, listener, o.level, o.name)
		if err != nil {
			continue // early Multipath TCP lacks them
		}
		if got, _ := getOption(w, conn, o.level, o.name); got != want {
			had = false
			_ = setOption(w, conn, o.level, o.name, want) // the connection is of use without
		}
	}
	return had
}

// SetReadBuffer sets the size of the kernel's receive buffer.
func (c *Conn) SetReadBuffer(bytes int) error {
	return c.setOption(unix.SOL_SOCKET, unix.SO_RCVBUF, bytes)
}

// SetWriteBuffer sets the size of the kernel's send buffer.
func (c *Conn) SetWriteBuffer(bytes int) error {
	return c.setOption(unix.SOL_SOCKET, unix.SO_SNDBUF, bytes)
}

// SyscallConn gives access to the descriptor, for other options. Only Control
// works, on the core: reading or writing past the runtime would reorder bytes.
func (c *Conn) SyscallConn() (syscall.RawConn, error) {
	return rawStream{rawSocket{s: &c.socket}, c}, nil
}

var errRawIO = errors.New("percore: a raw connection offers only Control")

// onlyControl is the part of syscall.RawConn that is refused.
type onlyControl struct{}

func (onlyControl) Read(func(uintptr) bool) error  { return errRawIO }
func (onlyControl) Write(func(uintptr) bool) error { return errRawIO }

type rawSocket struct {
	onlyControl
	s *socket
}

func (r rawSocket) Control(f func(uintptr)) error {
	return r.s.control("raw-control", func(sys int) error { return rawNumber{sys: sys}.Control(f) })
}

// A rawNumber is a socket that is still being set up.
type rawNumber struct {
	onlyControl
	sys int
}

func (r rawNumber) Control(f func(uintptr)) error {
	f(uintptr(r.sys))
	return nil
}

// A rawStream is also a [layer.Socket].
type rawStream struct {
	rawSocket
	conn *Conn
}

var errLayered = errors.New("the connection already speaks TLS")

func (r rawStream) Push(build func(*poll.FD, *reactor.Reactor, []byte) layer.Layer) error {
	c := r.conn
	return c.control("handshake", func(int) error {
		for dir, busy := range c.busy {
			if busy {
				return errBusy[dir]
			}
		}
		if c.layer != nil {
			return errLayered
		}
		unread := slices.Clone(c.ahead.consume(len(c.ahead.bytes())))
		c.ahead.tidy(&c.home.Buffers)
		c.layer = build(&c.fd, c.home, unread)
		c.waiters = c.layer.Waiters()
		return nil
	})
}
