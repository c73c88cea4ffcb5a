package serve

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"io"
	"net"
	"os"
	"runtime"
	"sync"

	"github.com/percore/percore/bench/internal/result"
)

// These servers are written as a careful user of the standard library would
// write them: a goroutine for each connection, pooled buffers, and io.Copy,
// which splices.

func (s Spec) runStandard(ctx context.Context, file string, ready func(func() Status)) error {
	if s.Cores > 0 {
		runtime.GOMAXPROCS(s.Cores)
	}
	if s.Workload == result.UDP {
		return s.standardDatagrams(ctx, ready)
	}
	// percore does not turn on keep-alive either.
	ln, err := (&net.ListenConfig{KeepAlive: -1}).Listen(ctx, "tcp", s.Listen)
	if err != nil {
		return err
	}
	defer ln.Close()
	context.AfterFunc(ctx, func() { _ = ln.Close() })
	handle := s.standardEcho
	switch s.Workload {
	case result.Proxy, result.Stream:
		handle = s.standardRelay
	case result.TLS:
		config := serverTLS()
		handle = func(conn net.Conn) { s.standardEcho(tls.Server(conn, config)) }
	case result.FileIO:
		f, err := os.Open(file)
		if err != nil {
			return err
		}
		defer f.Close()
		handle = func(conn net.Conn) { s.standardBlocks(conn, f) }
	}
	ready(func() Status { return Status{Address: ln.Addr().String()} })
	if s.Workload.IsHTTP() {
		return unlessDone(ctx, s.serveStandardHTTP(ln))
	}
	for {
		conn, err := ln.Accept()
		if err != nil {
			return unlessDone(ctx, err)
		}
		go func() {
			defer conn.Close()
			handle(conn)
		}()
	}
}

func unlessDone(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return nil
	}
	return err
}

func (s *Spec) standardEcho(conn net.Conn) {
	buf, _ := buffers.Get().(*[]byte)
	if buf == nil {
		buf = new(make([]byte, min(max(s.MessageSize*s.Depth, 4<<10), 256<<10)))
	}
	defer buffers.Put(buf)
	for work := s.worker(); ; {
		n, err := conn.Read(*buf)
		if err != nil {
			return
		}
		work.received(n)
		if _, err := conn.Write((*buf)[:n]); err != nil {
			return
		}
	}
}

var buffers sync.Pool

func (s *Spec) standardRelay(conn net.Conn) {
	upstream, err := (&net.Dialer{KeepAlive: -1}).Dial("tcp", s.Upstream)
	if err != nil {
		return
	}
	defer upstream.Close()
	pass := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_ = to.(*net.TCPConn).CloseWrite()
	}
	var both sync.WaitGroup
	both.Go(func() { pass(conn, upstream) })
	pass(upstream, conn)
	both.Wait()
}

func (s *Spec) standardBlocks(conn net.Conn, f *os.File) {
	for request, block := make([]byte, 8), make([]byte, s.MessageSize); ; {
		if _, err := io.ReadFull(conn, request); err != nil {
			return
		}
		if _, err := f.ReadAt(block, int64(binary.BigEndian.Uint64(request))); err != nil {
			return
		}
		if _, err := conn.Write(block); err != nil {
			return
		}
	}
}

func (s Spec) standardDatagrams(ctx context.Context, ready func(func() Status)) error {
	socket, err := net.ListenPacket("udp", s.Listen)
	if err != nil {
		return err
	}
	conn := socket.(*net.UDPConn)
	defer conn.Close()
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	if err := conn.SetReadBuffer(udpBuffer); err != nil {
		return err
	}
	ready(func() Status { return Status{Address: conn.LocalAddr().String()} })
	ended := make(chan error, runtime.GOMAXPROCS(0))
	for range cap(ended) {
		go func() {
			var err error
			for buf := make([]byte, s.MessageSize); err == nil; {
				n, from, failure := conn.ReadFromUDPAddrPort(buf)
				err = failure
				if err == nil {
					_, err = conn.WriteToUDPAddrPort(buf[:n], from)
				}
			}
			ended <- err
		}()
	}
	return unlessDone(ctx, <-ended)
}
