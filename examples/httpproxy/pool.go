package main

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/percore/percore/core"
	"github.com/percore/percore/net"
)

const (
	dialTimeout = 5 * time.Second
	maxIdle     = 256
)

// A pool holds one core's idle connections to the upstream.
type pool struct {
	address string
	idle    []*core.JoinHandle[*peer] // the tasks that watch them
}

// put keeps up until it is taken, has been idle for long, or is heard from: neither
// the end of its stream nor bytes are an answer to the next request.
func (p *pool) put(t *core.Task, up *peer) {
	if len(p.idle) == maxIdle {
		p.idle = slices.DeleteFunc(p.idle, (*core.JoinHandle[*peer]).Finished)
	}
	if up.r.Buffered() > 0 || len(p.idle) == maxIdle {
		up.conn.Close()
		return
	}
	up.allow(patience)
	p.idle = append(p.idle, core.Spawn(t, core.Async(func(t *core.Task) (*peer, error) {
		if _, err := up.conn.Peek(1).Await(t); errors.Is(err, context.Canceled) && len(up.conn.Buffered()) == 0 {
			return up, nil
		}
		return nil, up.conn.Close()
	})))
}

// take returns the idle connection that was used last, or nil.
func (p *pool) take(t *core.Task) (up *peer) {
	for up == nil && len(p.idle) > 0 {
		watcher := p.idle[len(p.idle)-1]
		p.idle = p.idle[:len(p.idle)-1]
		watcher.Abort()
		up, _ = watcher.Join().Await(t)
	}
	return up
}

func (p *pool) dial(t *core.Task) (*peer, error) {
	conn, err := core.Timeout(dialTimeout, net.Dial("tcp", p.address)).Await(t)
	if err != nil {
		return nil, err
	}
	return newPeer(conn), nil
}
