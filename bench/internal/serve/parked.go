package serve

import (
	"context"
	"fmt"
	stdnet "net"
	"strings"
	"time"

	"github.com/percore/percore/core"
	"github.com/percore/percore/net"
)

// Parked is an echo server that also holds many sleepers and makes garbage.
type Parked struct {
	Listen  string
	Kind    string // what sleeps: "tasks", "futures", or "goroutines" beside Go's net
	Count   uint   // of sleepers
	Garbage uint   // bytes allocated for each request
}

// Run serves until ctx is done. Sleeping goroutines outlast it, so it is for a
// process of its own.
func (p Parked) Run(ctx context.Context) (err error) {
	// The benchmark stops a server between its rounds, which looks like a stall.
	config := core.Config{Cores: 1, Spin: -1, StallThreshold: -1}
	p.Kind = strings.ToLower(p.Kind)
	switch p.Kind {
	case "goroutines":
		err = p.standard(ctx)
	case "tasks", "futures":
		err = core.Run(ctx, config, p.onCore)
	default:
		err = fmt.Errorf("unknown kind %q: want tasks, futures or goroutines", p.Kind)
	}
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// reply returns a copy of request that has cost the garbage asked for.
func (p Parked) reply(request []byte) []byte { return append(make([]byte, 0, p.Garbage), request...) }

func (p Parked) onCore(t *core.Task) error {
	for range p.Count {
		if p.Kind == "futures" {
			core.Spawn(t, core.Sleep(time.Hour))
			continue
		}
		t.Go(func(t *core.Task) error {
			_, err := core.Sleep(time.Hour).Await(t)
			return err
		})
	}
	last := t.Go(func(*core.Task) error { return nil }) // runs once all have started
	if _, err := last.Join().Await(t); err != nil {
		return err
	}
	return Accept(t, p.Listen, func(net.Addr) {}, p.echo)
}

func (p Parked) echo(t *core.Task, conn *net.Conn) error {
	defer conn.Close()
	buf := make([]byte, 4096)
	for {
		n, err := conn.Read(buf).Await(t)
		if err != nil {
			return err
		}
		if _, err := conn.Write(p.reply(buf[:n])).Await(t); err != nil {
			return err
		}
	}
}

func (p Parked) standard(ctx context.Context) error {
	for range p.Count {
		go time.Sleep(time.Hour)
	}
	ln, err := stdnet.Listen("tcp", p.Listen)
	if err != nil {
		return err
	}
	defer ln.Close()
	defer context.AfterFunc(ctx, func() { ln.Close() })()
	for {
		conn, err := ln.Accept()
		if err != nil {
			return err
		}
		go p.standardEcho(conn)
	}
}

func (p Parked) standardEcho(conn stdnet.Conn) {
	defer conn.Close()
	buf := make([]byte, 4096)
	for {
		n, err := conn.Read(buf)
		if err != nil {
			return
		}
		if _, err := conn.Write(p.reply(buf[:n])); err != nil {
			return
		}
	}
}
