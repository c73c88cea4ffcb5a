// Package handover lets a server be replaced by a new process, with another binary,
// core count or backend, without a client being refused.
//
// The listeners and datagram sockets move, and the old process drains the
// connections that it has. Package proxy, which knows the state of its
// connections, moves those too.
package handover

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/percore/percore/core"
	"github.com/percore/percore/internal/succession"
	"github.com/percore/percore/net"
)

// Run is like [core.Run], in a process that takes over from the one that was run
// with the same path, if there is any, and that the next takes over from. The path
// is that of a Unix socket, which Run makes for this user alone.
//
// Main listens as it always does, gets the predecessor's socket for each address
// that both have, and then calls ready. Once every core has, the clients are this
// process's. If it fails or is killed before that, the predecessor serves on.
//
// When a successor has taken over, Run drains as if ctx were done.
func Run(ctx context.Context, path string, config core.Config, main func(t *core.Task, ready func()) error) error {
	if path == "" {
		return errors.New("percore: handover.Run needs a path")
	}
	rt, err := core.Start(config)
	if err != nil {
		return err
	}
	p := &process{log: cmp.Or(config.Logger, slog.Default())}
	if err := p.join(ctx, rt, path); err != nil {
		return errors.Join(err, rt.Shutdown(context.Background()))
	}
	defer p.estate.Close()

	ctx, drain := context.WithCancel(ctx)
	defer drain()
	allReady := make(chan struct{})
	var failure error
	var holding sync.WaitGroup
	holding.Go(func() {
		defer drain()
		defer p.seat.Close()
		select {
		case <-allReady:
			failure = p.hold(ctx)
		case <-ctx.Done():
		}
	})
	var readyCores atomic.Int64
	err = rt.Run(ctx, func(t *core.Task) error {
		return main(t, sync.OnceFunc(func() {
			if readyCores.Add(1) == int64(len(rt.Cores())) {
				close(allReady)
			}
		}))
	})
	drain()
	holding.Wait()
	return errors.Join(err, failure)
}

type process struct {
	log    *slog.Logger
	seat   *succession.Seat
	estate *net.Estate
}

func (p *process) join(ctx context.Context, rt *core.Runtime, path string) (err error) {
	p.seat, err = succession.Take(ctx, path)
	if err != nil {
		return err
	}
	p.estate, err = net.NewEstate(rt, p.seat.Sockets)
	if err != nil {
		p.seat.Close()
	}
	return err
}

// hold takes over, and returns when a successor has or ctx is done.
func (p *process) hold(ctx context.Context) error {
	if err := p.seat.TakeOver(ctx); err != nil {
		return err
	}
	p.estate.Open()
	if err := p.seat.Inherit(ctx, nil); err != nil {
		p.estate.Yield(ctx)
		return err
	}
	defer context.AfterFunc(ctx, p.seat.Close)()
	for {
		next, err := p.seat.Await()
		if err == succession.ErrNoDoor {
			return nil
		}
		if err == nil {
			err = p.handOver(ctx, next)
		}
		if err == nil {
			return nil
		}
		if err != succession.ErrNoHello && ctx.Err() == nil {
			p.log.Warn("percore: a hand-over has failed; this process serves on", "error", err)
		}
	}
}

func (p *process) handOver(ctx context.Context, next *succession.Successor) error {
	defer next.Close()
	next.AbandonWith(ctx)
	if err := next.Greet(); err != nil {
		return err
	}
	if err := p.estate.Control(func(sockets []int) error { return next.Offer(succession.Offer{}, sockets) }); err != nil {
		return err
	}
	if err := next.AwaitReady(); err != nil {
		return err
	}
	p.estate.Yield(ctx)
	err := next.Farewell()
	if err != nil {
		p.estate.Open()
	}
	return err
}
