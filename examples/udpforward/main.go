// Udpforward relays UDP datagrams between its clients and one server.
//
// Each client gets a socket of its own towards the server, which is how answers
// find their way back. The kernel sends a client's datagrams to one core, so the
// cores share nothing. As on any network, what cannot be passed on is dropped.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	stdnet "net"
	"os"
	"time"

	"github.com/percore/percore/core"
	"github.com/percore/percore/net"
)

const maxDatagram = 64 << 10

type options struct {
	listen, to string
	idle       time.Duration
	maxClients int
	runtime    core.Config
}

func main() {
	var o options
	flag.StringVar(&o.listen, "listen", "127.0.0.1:7053", "`address` to listen on")
	flag.StringVar(&o.to, "to", "", "`address` of the server (required)")
	flag.DurationVar(&o.idle, "idle", time.Minute, "forget a client after this much silence in both directions")
	flag.IntVar(&o.maxClients, "max-clients", 1000, "most clients on each core")
	flag.TextVar(&o.runtime.Backend, "backend", o.runtime.Backend, "auto, io_uring or epoll")
	flag.IntVar(&o.runtime.Cores, "cores", 0, "number of cores (default one for each CPU)")
	flag.Parse()

	log.Fatal(run(context.Background(), o, func(addr net.Addr) { log.Println("listening on", addr) }))
}

// run forwards until ctx is done.
func run(ctx context.Context, o options, listening func(net.Addr)) error {
	if o.idle <= 0 || o.maxClients <= 0 {
		return errors.New("--idle and --max-clients must be positive")
	}
	server, err := stdnet.ResolveUDPAddr("udp", o.to) // once, so that no client waits for it
	if err != nil {
		return fmt.Errorf("--to: %w", err)
	}
	if server.Port == 0 {
		return errors.New("--to needs the server's address, as host:port")
	}
	o.to = server.String()
	return core.Run(ctx, o.runtime, func(t *core.Task) error { // on every core
		front, err := net.ListenPacket(t, "udp", o.listen)
		if err != nil {
			return err
		}
		defer front.Close()
		if t.Core().Index() == 0 {
			listening(front.LocalAddr())
		}
		f := &forwarder{options: o, front: front, upstreams: map[net.Peer]*net.PacketConn{}}
		return f.serve(t)
	})
}

// A forwarder serves the clients of one core.
type forwarder struct {
	options
	front     *net.PacketConn
	upstreams map[net.Peer]*net.PacketConn // by client
	lastLog   time.Time
}

func (f *forwarder) serve(t *core.Task) error {
	msgs := make([]net.Message, 16)
	for i := range msgs {
		msgs[i].Buf = make([]byte, maxDatagram)
	}
	for {
		n, err := f.front.ReadBatch(msgs).Await(t)
		if err != nil {
			return err
		}
		for _, m := range msgs[:n] {
			f.report(m.Peer, f.forward(t, m))
		}
	}
}

func (f *forwarder) forward(t *core.Task, m net.Message) (err error) {
	upstream := f.upstreams[m.Peer]
	if upstream == nil {
		if len(f.upstreams) >= f.maxClients {
			return fmt.Errorf("this core is at its limit of %d clients", f.maxClients)
		}
		upstream, err = net.DialPacket("udp", f.to).Await(t)
		if err != nil {
			return err
		}
		f.upstreams[m.Peer] = upstream
		t.Go(func(t *core.Task) error { return f.answer(t, m.Peer, upstream) })
	}
	if err := upstream.SetReadDeadline(time.Now().Add(f.idle)); err != nil {
		return err
	}
	_, err = upstream.Write(m.Data).Await(t)
	return err
}

// answer passes on what the server sends to client, until both fall silent.
func (f *forwarder) answer(t *core.Task, client net.Peer, upstream *net.PacketConn) error {
	defer upstream.Close()
	defer delete(f.upstreams, client)
	for buf := make([]byte, maxDatagram); ; {
		n, err := upstream.Read(buf).Await(t)
		if errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, context.Canceled) {
			return nil
		}
		if err == nil { // or else the server is down, and may come back
			err = upstream.SetReadDeadline(time.Now().Add(f.idle))
		}
		if err == nil {
			_, err = f.front.WriteTo(buf[:n], client).Await(t)
		}
		f.report(client, err)
	}
}

// report logs why a datagram was dropped, at most once a second.
func (f *forwarder) report(client net.Peer, err error) {
	if err != nil && !errors.Is(err, context.Canceled) && time.Since(f.lastLog) >= time.Second {
		f.lastLog = time.Now()
		log.Printf("client %v: dropped a datagram: %v", client, err)
	}
}
