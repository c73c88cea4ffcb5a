package serve

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/binary"
	"sync/atomic"

	"github.com/percore/percore/bench/internal/result"
	"github.com/percore/percore/core"
	"github.com/percore/percore/fs"
	"github.com/percore/percore/internal/testkit/testcert"
	"github.com/percore/percore/net"
	"github.com/percore/percore/net/tlsconn"
)

func (s Spec) runPercore(ctx context.Context, file string, ready func(func() Status)) error {
	rt, err := core.Start(core.Config{
		Cores: s.Cores, Backend: core.Backend(s.Server), Spin: cmp.Or(s.Spin, -1), Ring: s.Ring,
		StallThreshold: -1, // a server is stopped between its rounds
	})
	if err != nil {
		return err
	}
	var listening atomic.Int32
	listens := func(address net.Addr) {
		if int(listening.Add(1)) < len(rt.Cores()) {
			return
		}
		ready(func() Status {
			var entries int64
			for _, c := range rt.Stats().Cores {
				entries += int64(c.KernelEntries)
			}
			return Status{address.String(), rt.Backend().Name, &entries}
		})
	}
	var config *tls.Config
	if s.Workload == result.TLS {
		config = serverTLS()
	}
	server := s.WebServer()
	return rt.Run(ctx, func(t *core.Task) error {
		handle := s.Echo
		switch s.Workload {
		case result.HTTP:
			return ServeHTTP(t, s.Listen, listens, server)
		case result.UDP:
			return s.datagrams(t, listens)
		case result.Proxy, result.Stream:
			handle = s.relay
		case result.TLS:
			handle = func(t *core.Task, conn *net.Conn) error {
				if _, err := tlsconn.Server(conn, config).Await(t); err != nil {
					return err
				}
				return s.Echo(t, conn)
			}
		case result.FileIO:
			f, err := fs.Open(file).Await(t)
			if err != nil {
				return err
			}
			defer f.Close()
			handle = func(t *core.Task, conn *net.Conn) error { return s.blocks(t, conn, f) }
		}
		return Accept(t, s.Listen, listens, handle)
	})
}

// Accept listens on address, tells listens where, and gives each connection to
// handle, on a task of its own.
func Accept(t *core.Task, address string, listens func(net.Addr), handle func(*core.Task, *net.Conn) error) error {
	ln, err := net.Listen(t, "tcp", address)
	if err != nil {
		return err
	}
	defer ln.Close()
	listens(ln.Addr())
	for {
		conn, err := ln.Accept().Await(t)
		if err != nil {
			return err
		}
		t.Go(func(t *core.Task) error { return handle(t, conn) })
	}
}

// Echo sends back what conn receives, after the work that s asks for.
func (s *Spec) Echo(t *core.Task, conn *net.Conn) error {
	defer conn.Close()
	for work := s.worker(); ; {
		buf, err := conn.Receive().Await(t)
		if err != nil {
			return err
		}
		data := buf.Bytes()
		work.received(len(data))
		_, err = conn.Write(data).Await(t)
		buf.Release()
		if err != nil {
			return err
		}
	}
}

func (s *Spec) relay(t *core.Task, conn *net.Conn) error {
	upstream, err := net.Dial("tcp", s.Upstream).Await(t)
	if err != nil {
		return conn.Reset()
	}
	core.Spawn(t, net.Relay(conn, upstream))
	return nil
}

func (s *Spec) blocks(t *core.Task, conn *net.Conn, f *fs.File) error {
	defer conn.Close()
	for request, block := make([]byte, 8), make([]byte, s.MessageSize); ; {
		if _, err := conn.ReadFull(request).Await(t); err != nil {
			return err
		}
		if _, err := f.ReadAt(block, int64(binary.BigEndian.Uint64(request))).Await(t); err != nil {
			return err
		}
		if _, err := conn.Write(block).Await(t); err != nil {
			return err
		}
	}
}

func (s *Spec) datagrams(t *core.Task, listens func(net.Addr)) error {
	conn, err := net.ListenPacket(t, "udp", s.Listen)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := conn.SetReadBuffer(udpBuffer); err != nil {
		return err
	}
	listens(conn.LocalAddr())
	batch := make([]net.Message, 32)
	for i := range batch {
		batch[i].Buf = make([]byte, s.MessageSize)
	}
	for {
		n, err := conn.ReadBatch(batch).Await(t)
		if err != nil {
			return err
		}
		if _, err := conn.WriteBatch(batch[:n]).Await(t); err != nil {
			return err
		}
	}
}

func serverTLS() *tls.Config { return testcert.New("localhost").Server }
